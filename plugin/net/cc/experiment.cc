#include "net/cc/experiment.h"

#include <algorithm>
#include <utility>

namespace braid {
namespace {

int longer(int samples) { return std::clamp(samples * Params::kTermGrowth, Params::kFirstTerm, Params::kLongestTerm); }

}  // namespace

Experiment::Experiment(Strength strength) : strength_(strength), pause_(strength == kWeak ? Params::kFirstTerm : 0) {
  distrust();
}

void Experiment::onSample(double rate, std::string evidence) {
  samples_ = std::min(samples_ + 1, Params::kLongestTerm);
  if (on_) return judge(rate);
  // A trial says nothing of a network that has since become slower.
  const bool isSlower = strength_ != kWeak && Params::kClearGain * rate < rateWithout_;
  if (samples_ < pause_ && !isSlower) return;
  if (!evidence.empty()) return start(rate, std::move(evidence));
  distrust();
  ready_ = strength_ == kStrong;
}

void Experiment::start(double rate, std::string evidence) {
  on_ = true;
  samples_ = unpaid_ = 0;
  hasPaid_ = false;
  ++trials_;
  evidence_ = std::move(evidence);
  rateWith_ = rate;
  rateWithout_ = std::exchange(ready_, false) ? 0 : rate;
}

void Experiment::judge(double rate) {
  rateWith_ = rate;
  const bool pays = rate > Params::kClearGain * rateWithout_;
  const bool fell = Params::kClearGain * rate < rateWithout_;
  // A fall after it has paid is a new fault or another load, which it may be needed for all the more.
  const bool isExcused = fell && hasPaid_ && strength_ != kWeak;
  unpaid_ = pays || isExcused ? 0 : unpaid_ + 1;
  if (pays && !std::exchange(hasPaid_, true)) ++paidTrials_;
  if ((fell && !isExcused) || unpaid_ == Params::kPatience || samples_ == term_) stop();
}

// One that has paid is measured anew without a pause.
void Experiment::stop() {
  if (samples_ == term_) term_ = longer(term_);
  on_ = false;
  samples_ = 0;
  pause_ = hasPaid_ ? 0 : longer(pause_);
  if (!hasPaid_) distrust();
}

// What it seemed to gain may have been noise, or its cause has gone.
void Experiment::distrust() {
  paidTrials_ = 0;
  term_ = Params::kFirstTerm / (strength_ == kWeak ? Params::kTermGrowth : 1);
}

}  // namespace braid
