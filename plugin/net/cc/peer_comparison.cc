#include "net/cc/peer_comparison.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "net/cc/rail_load.h"

namespace braid {

void PeerComparison::onSample(const RailWork& sample, Time now) {
  const std::lock_guard lock(mutex_);
  if (now >= periodEnds_) {
    previous_ = now < periodEnds_ + Params::kComparedPeriod ? current_ : Period{};
    current_ = {};
    periodEnds_ = now + Params::kComparedPeriod;
  }
  current_.bestRate = std::max(current_.bestRate, sample.bytes / sample.busySeconds);
  current_.queuedSeconds += sample.queuedSeconds;
}

PeerComparison::Period PeerComparison::lately(Time now) const {
  if (now >= periodEnds_ + Params::kComparedPeriod) return {};
  return {std::max(current_.bestRate, previous_.bestRate), current_.queuedSeconds + previous_.queuedSeconds};
}

double PeerComparison::bestRate(Time now) const {
  const std::lock_guard lock(mutex_);
  return lately(now).bestRate;
}

void PeerComparison::onPeersRate(const std::string& host, double rate, Time now) {
  const std::lock_guard lock(mutex_);
  peers_[host] = {rate, now};
}

std::optional<PeerComparison::Verdict> PeerComparison::review(double fastestRate, Time now) {
  const std::lock_guard lock(mutex_);
  std::erase_if(peers_, [&](const auto& peer) { return now >= peer.second.at + Params::kComparedPeriod; });
  const Period own = lately(now);
  // One peer is as slow as this host, whichever end is at fault.
  if (peers_.size() < 2 || own.bestRate == 0) return std::nullopt;
  std::vector<double> rates;
  rates.reserve(peers_.size());
  for (const auto& [host, report] : peers_) rates.push_back(report.rate);
  const auto median = rates.begin() + (std::ssize(rates) - 1) / 2;
  std::nth_element(rates.begin(), median, rates.end());

  // A rail with no queue had no more to send, which says nothing of its speed.
  const bool showsSpeed =
      own.queuedSeconds >= Params::kLongestSampleSeconds && *median >= Params::kLeastShareCompared * fastestRate;
  const bool differs = slow_ ? own.bestRate > Params::kClearGain * Params::kSlowAgainstPeers * *median
                             : own.bestRate < Params::kSlowAgainstPeers * *median && showsSpeed;
  strikes_ = differs ? strikes_ + 1 : 0;
  if (strikes_ < Params::kPatience) return std::nullopt;
  strikes_ = 0;
  slow_ = !slow_;
  return Verdict{own.bestRate, *median};
}

}  // namespace braid
