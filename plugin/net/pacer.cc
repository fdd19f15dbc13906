#include "net/pacer.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace braid {
namespace {

// A connection's share goes in a few slices, so that it never runs dry.
constexpr double kSlicesInShare = 4;
constexpr uint32_t kSmallestPacedSlice = 32 << 10;

}  // namespace

uint32_t Pacer::allowance(double sprayHorizon) const {
  const RailLoad& rail = meter_.rail();
  const double share = keepsToWindow() ? static_cast<double>(window_->bytes()) / rail.busyConnections()
                                       : meter_.nominalRate() * sprayHorizon / rail.crowd();
  const uint32_t slice = std::bit_floor(
      static_cast<uint32_t>(std::clamp<double>(share / kSlicesInShare, kSmallestPacedSlice, kMaxSliceBytes)));
  // One slice may always be in flight, so no connection waits for another.
  const bool fits = static_cast<double>(inFlight_) + slice / 2.0 < share && (!keepsToWindow() || window_->hasRoom());
  return fits || inFlight_ == 0 ? slice : 0;
}

void Pacer::onLeft(uint64_t bytes) {
  inFlight_ += bytes;
  if (keepsToWindow()) window_->onPaced(bytes);
}

void Pacer::onGone(uint64_t bytes) {
  inFlight_ -= bytes;
  if (keepsToWindow()) window_->onPacedGone(bytes);
}

void Pacer::onDelivered(uint32_t bytes, double roundTrip, Time now) {
  if (keepsToWindow()) window_->onDelivered(bytes, roundTrip, meter_.rail().busySince(), now);
}

void Pacer::tend(SendLanes& lanes, uint32_t route, bool busy, Time now) {
  if (!keepsToWindow() || !watchesForLoss_) return;
  watchesForLoss_ = busy;
  Caution& caution = window_->caution();
  if (lanes.sawLoss(route)) caution.onLoss(now);
  const uint32_t episodes = caution.episodes();
  if (std::exchange(episodesReported_, episodes) != episodes) lanes.reportCaution(route, caution.level());
}

}  // namespace braid
