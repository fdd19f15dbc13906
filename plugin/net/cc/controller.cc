#include "net/cc/controller.h"

#include <algorithm>

#include "common/text.h"
#include "net/cc/params.h"

namespace braid {

std::string megabits(double bytesPerSecond) { return text("{:.0f} Mbit/s", bytesPerSecond * 8e-6); }

// The rails are taken to have worked at the same time, which errs in favour of using them all.
bool Controller::review(std::span<const RailWork> rails) {
  rails_.resize(rails.size());
  std::vector<RailWork> sample;
  double bytes = 0;
  double inFlight = 0;
  double seconds = 0;
  for (size_t rail = 0; rail < rails.size(); ++rail) {
    const RailWork& work = sample.emplace_back(rails[rail].since(rails_[rail].start));
    // A rail that fell busy just as it was read has counted its idle time, and now takes that back.
    if (work.busySeconds < 0) rails_[rail].start = rails[rail];
    bytes += work.bytes;
    inFlight += work.mostInFlight;
    seconds = std::max(seconds, work.busySeconds);
  }
  if (seconds <= (bytes < sampleBytesFor(inFlight) ? longestSample_ : 0)) return false;
  longestSample_ = std::min(2 * seconds, Params::kLongestSampleSeconds);

  for (size_t rail = 0; rail < rails.size(); ++rail) {
    rails_[rail].start = rails[rail];
    if (2 * sample[rail].busySeconds >= seconds) judgeCongestion(rails_[rail], sample[rail]);
  }
  judgeLag(sample, bytes / seconds);
  judgeContention(sample, bytes, bytes / seconds);
  return true;
}

// A slice that is queued in the NIC keeps the NIC at work. So if the rail sends less in that time than it has shown
// that it can, the slice was held back beyond the NIC: by a queue, a pause or rate control.
void Controller::judgeCongestion(ControlledRail& rail, const RailWork& sample) {
  const auto fallsShortOf = [&](double rate) {
    // Some bytes are half done at the sample's end, and after a rest the first ones wait behind unmeasured ones.
    const double uncounted = sample.mostInFlight * (0.5 + static_cast<double>(sample.rests));
    return sample.bytes + uncounted < Params::kCongestedBelow * rate * sample.queuedSeconds;
  };
  const bool slower = fallsShortOf(sample.provenRate);
  const bool uneven = sample.unevenLanes != 0 && fallsShortOf(sample.fullRate);
  rail.congested = slower || uneven;
  // What it sends while it follows a peer says nothing of what it would without spraying.
  if (!sample.maySpray || (sample.followsPeer && !rail.spraying.isOn())) return;
  std::string evidence;
  if (slower) {
    evidence = text("it sent {} with slices queued, and has shown {}", megabits(sample.bytes / sample.queuedSeconds),
                    megabits(sample.provenRate));
  } else if (uneven) {
    evidence = "a lane stayed under half the speed of another";
  }
  rail.spraying.onSample(sample.bytes / sample.busySeconds, evidence);
}

void Controller::judgeLag(std::span<const RailWork> sample, double rate) {
  const auto worst = std::ranges::max_element(sample, {}, &RailWork::lags);
  if (!borrowing_.isOn() && worst->lags != 0) laggingRail_ = worst - sample.begin();
  borrowing_.onSample(rate, worst->lags != 0 ? "a route with slices queued delivered far less than its share" : "");
}

// Each rail is as full as it can be, so only a trial shows whether they slow each other. One that overflows a queue is
// held back by the network, and would be no faster alone.
void Controller::judgeContention(std::span<const RailWork> sample, double bytes, double rate) {
  const auto rateOf = [](const RailWork& work) { return work.busySeconds > 0 ? work.bytes / work.busySeconds : 0; };
  const auto fastest = std::ranges::max_element(sample, {}, rateOf);
  const bool couldGain = Params::kClearGain * fastest->bytes < bytes && Params::kClearGain * rate < fastest->fullRate &&
                         2 * fastest->queuedSeconds > fastest->busySeconds && !fastest->losesPackets;
  if (!keepingToOneRail_.isOn() && couldGain) soleRail_ = fastest - sample.begin();
  keepingToOneRail_.onSample(rate,
                             couldGain ? text("all rails together sent {} with slices queued", megabits(rate)) : "");
}

}  // namespace braid
