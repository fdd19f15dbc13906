#pragma once

#include "lane/lanes.h"
#include "route/meter.h"

namespace braid {

// Limits what one connection has in flight on a route. Lanes that share a queue keep to their part of the rail's
// window, once that has lost packets. Others keep to the spray's horizon, while they spray.
class Pacer {
 public:
  Pacer(const Meter& meter, bool sharesQueue)
      : meter_(meter), window_(sharesQueue ? &meter.rail().window() : nullptr) {}

  bool keepsToWindow() const { return window_ != nullptr; }
  // Its connection lacks a route, so that others will wait for it, and it does not keep to the rail's window.
  void setShorthanded(bool shorthanded) { shorthanded_ = shorthanded; }

  void onPiece(Crowd crowd) { watchesForLoss_ |= crowd != kUngated; }
  bool paces(Crowd crowd, bool sprays) const {
    return keepsToWindow() ? !shorthanded_ && crowd != kUngated && window_->caution().level() != 0 : sprays;
  }
  // The length of the next paced slice, or 0 if this connection has its share in flight.
  uint32_t allowance(double sprayHorizon) const;

  // Of paced slices.
  void onLeft(uint64_t bytes);
  void onGone(uint64_t bytes);
  void abandon() { onGone(inFlight_); }

  // Of any slice that is metered.
  void onDelivered(uint32_t bytes, double roundTrip, Time now);

  // Looks for losses, and tells the peer of the rail's.
  void tend(SendLanes& lanes, uint32_t route, bool busy, Time now);

 private:
  const Meter& meter_;
  SendWindow* const window_;
  uint64_t inFlight_ = 0;
  uint32_t episodesReported_ = 0;
  bool watchesForLoss_ = false;
  bool shorthanded_ = false;
};

}  // namespace braid
