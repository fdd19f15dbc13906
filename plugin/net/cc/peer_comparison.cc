#include "net/cc/peer_comparison.h"

#include <utility>
#include <vector>

#include "net/cc/rail_load.h"

namespace braid {

double PeerComparison::Sampler::advance(double bytes, double seconds, double inFlight) {
  mostInFlight_ = std::max(mostInFlight_, inFlight);
  const double length = seconds - seconds_ < Params::kLongestSampleSeconds ? Params::kComparedSampleLength : 1;
  if (bytes - bytes_ < sampleBytesFor(length * mostInFlight_) || seconds <= seconds_) return 0;
  mostInFlight_ = 0;
  return (bytes - std::exchange(bytes_, bytes)) / (seconds - std::exchange(seconds_, seconds));
}

// A route to a slow port keeps this rail busy with little. While another is busy too, the rail shows what it can do.
void PeerComparison::onWork(const RailWork& work, uint64_t received, Time now) {
  const std::lock_guard lock(mutex_);
  const bool wasAway = now >= latest_.at + Params::kComparedPeriod;
  latest_ = {now, work.queuedSeconds, received};
  if (wasAway) previous_ = current_ = {latest_};
  if (now >= current_.start.at + Params::kComparedPeriod) previous_ = std::exchange(current_, {latest_});
  const double rate =
      std::max(whileBusy_.advance(work.bytes, work.busySeconds, work.mostInFlight),
               whileMultiRoute_.advance(work.multiRouteBytes, work.multiRouteSeconds, work.mostInFlight));
  current_.bestRate = std::max(current_.bestRate, rate);
}

double PeerComparison::bestRate() const {
  const std::lock_guard lock(mutex_);
  return bestLately();
}

std::optional<PeerComparison::Report> PeerComparison::report() const {
  const std::lock_guard lock(mutex_);
  const double rate = relayedRate_.value_or(bestLately());
  if (rate == 0 || secondsLately() == 0) return std::nullopt;
  const auto received = static_cast<double>(latest_.received - previous_.start.received);
  return Report{rate, received / secondsLately() / rate, relayedRate_.has_value()};
}

void PeerComparison::onReport(const std::string& host, const Report& report, Time now) {
  const std::lock_guard lock(mutex_);
  peers_[host] = {report, now};
}

void PeerComparison::onSendingTo(const std::string& host) {
  const std::lock_guard lock(mutex_);
  destinations_.insert(host);
}

double PeerComparison::medianRate() const {
  std::vector<double> rates;
  rates.reserve(peers_.size());
  for (const auto& [host, heard] : peers_) rates.push_back(heard.rate);
  const auto median = rates.begin() + (std::ssize(rates) - 1) / 2;
  std::nth_element(rates.begin(), median, rates.end());
  return *median;
}

// A rail with no queue had no more to send, which says nothing of its speed.
bool PeerComparison::fallsShortOf(double peersRate) const {
  const double queuedSeconds = latest_.queuedSeconds - previous_.start.queuedSeconds;
  // A shaper's bursts flatter a rail that often rests. A lone peer may be one, and has no others to outvote it.
  const double slowShare = peers_.size() > 1 ? Params::kSlowAgainstPeers : Params::kSlowShare;
  if (bestLately() >= slowShare * peersRate || queuedSeconds < Params::kLeastQueuedShare * secondsLately())
    return false;
  return std::ranges::all_of(peers_, [&](const auto& peer) {
    // One that is no faster may be the slow one. Any other has room up to the usual rate.
    const auto& [host, heard] = peer;
    const double utilisation = destinations_.contains(host) ? heard.utilisation : 0;
    const double fullSeconds = utilisation * std::min(1.0, heard.rate / peersRate) * secondsLately();
    return heard.rate > Params::kClearGain * bestLately() && fullSeconds < Params::kSlowAgainstPeers * queuedSeconds;
  });
}

std::optional<PeerComparison::Verdict> PeerComparison::review(double fastestRate) {
  const std::lock_guard lock(mutex_);
  std::erase_if(peers_, [&](const auto& peer) { return latest_.at >= peer.second.at + Params::kComparedPeriod; });
  relayedRate_.reset();
  if (peers_.empty() || bestLately() == 0) return std::nullopt;

  const double median = medianRate();
  const bool fallsShort = median >= Params::kLeastShareCompared * fastestRate && fallsShortOf(median);
  // One slow link may be the fault of either end, and the peer on it is as slow as this rail.
  const bool canJudge = peers_.size() > 1 || peers_.begin()->second.isRelayed;
  if (fallsShort && !canJudge) relayedRate_ = median;
  const bool hasRecovered = bestLately() > Params::kClearGain * Params::kSlowAgainstPeers * median &&
                            (canJudge || Params::kSlowAgainstPeers * bestLately() > slowRate_);

  const bool differs = slow_ ? hasRecovered : fallsShort && canJudge;
  strikes_ = differs ? strikes_ + 1 : 0;
  if (strikes_ < (slow_ ? Params::kPatience : Params::kComparisonsForSlow)) return std::nullopt;
  strikes_ = 0;
  slow_ = !slow_;
  slowRate_ = bestLately();
  return Verdict{bestLately(), median};
}

}  // namespace braid
