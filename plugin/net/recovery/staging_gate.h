#pragma once

#include "net/route/route.h"

namespace braid {

// Decides when a comm's GPU memory takes a far NIC or the fallback, through its bounce buffers, and when that ends.
//
// Staging pins host memory and wants a CUDA context of its own, and without that a copy can get stuck behind NCCL's
// kernel. NCCL's own transport rides out a flap with none of these. So a near route first gets some seconds to return,
// and where no context can be spared, as long as NCCL's transport would have waited.
class StagingGate {
 public:
  // The comm's buffers from the oldest that is unfinished and may be staged, up to the next to come.
  using Unfinished = std::pair<Sequence, Sequence>;

  StagingGate(const RouteTable& routes, Connection& connection);

  void tick(Time now, bool inDemand, const std::function<Unfinished()>& unfinished);
  // It has something to let go of: what staging holds, or the start of an outage, which the next must not inherit.
  bool needsTick() const { return isOpen() || std::min(since_, peersSince_) != Time::max(); }
  // An idle comm reopens no route. While this is open, it should look now and then whether the outage is over.
  bool takeTurnToLook(Time now);
  void onPeersOutage(Time since) { peersSince_ = hasDetour() ? since : Time::max(); }

 private:
  enum class Step : uint8_t {
    kClosed,
    kOpen,
    kWithdrawn,  // no new message gets the bounce buffers' keys
    kDraining,   // and those before `drainedAt_` may still use them
  };

  bool isOpen() const { return step_ != Step::kClosed; }
  bool hasDetour() const { return (far_ | routes_.fallback()) != 0; }
  void noteOutage(Time now);
  void open(Time now);
  void close(const std::function<Unfinished()>& unfinished);
  // The next step need not wait until what the call returns has been destroyed.
  void run(std::function<std::shared_ptr<void>(MemoryRegistry&)> call);

  const RouteTable& routes_;
  Connection& connection_;
  MemoryRegistry& registry_;
  const RouteMask far_;
  Step step_ = Step::kClosed;
  std::weak_ptr<void> running_;  // a call of the registry's, on another thread
  Time since_ = Time::max();
  Time peersSince_ = Time::max();
  Time fallbackAskedAt_{};
  Time nextTry_{};
  Time nextLook_{};
  Sequence drainedAt_ = 0;
};

}  // namespace braid
