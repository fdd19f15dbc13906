#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "common/clock.h"
#include "net/cc/congestion_window.h"

namespace braid {

// What this process is sending on a local endpoint.
class RailLoad {
 public:
  explicit RailLoad(const LinkModel& model) : link(model), window(model) {}

  // Routes that have something to deliver.
  void onRouteBusy() { routes_.fetch_add(1, std::memory_order_relaxed); }
  void onRouteIdle() { routes_.fetch_sub(1, std::memory_order_relaxed); }
  uint32_t busyRoutes() const { return routes_.load(std::memory_order_relaxed); }

  // The same for connections.
  void onConnectionBusy(uint64_t sent, Time now);
  void onConnectionIdle() { connections_.fetch_sub(1, std::memory_order_relaxed); }
  uint32_t busyConnections() const { return connections_.load(std::memory_order_relaxed); }
  Time busySince() const { return busySince_.load(std::memory_order_relaxed); }
  // Other processes on the rail are taken to be as busy.
  uint32_t fanOut() const { return busyConnections() * link.sharers; }

  // The most that it has been in this period of work and the one before. NCCL opens a connection when it is about to
  // use it, so a new one counts too.
  void onConnectionOpened() { previousPeak_.fetch_add(1, std::memory_order_relaxed); }
  uint32_t usualFanOut() const;
  // Whether most of those connections have been done for a while, so that those that are left get all of the rail's
  // rate.
  bool hasThinnedOut(Time now) const;

  // Whether the rail's last long period of work went clearly slower than it should.
  bool fallsShort() const { return short_.load(std::memory_order_relaxed); }
  // After each delivery. `sent` is all that the rail has delivered.
  void onProgress(uint64_t sent, Time now);

  // As of the last delivery.
  uint64_t sent() const { return sent_.load(std::memory_order_relaxed); }
  Duration busyTime() const { return busyTime_.load(std::memory_order_relaxed); }

  // Where rails slow each other: the one that should carry all that it can. Otherwise null.
  const RailLoad* soleRail() const { return soleRail_.load(std::memory_order_acquire); }
  void setSoleRail(const RailLoad* rail) { soleRail_.store(rail, std::memory_order_release); }

  // Its connections spray together, since one that filled the NIC's queue would hide the fabric's from all. It also
  // follows a congested peer: ranks that hold back would lose their share to those that do not.
  void onCongestion(Time now);
  void onPeersCongestion(Time now);
  bool congested(Time now) const { return now < congestedUntil_.load(std::memory_order_relaxed); }
  bool sprays(Time now) const { return now < spraysUntil_.load(std::memory_order_relaxed); }

  const LinkModel link;
  SendWindow window;

 private:
  void startPeriod(uint64_t sent, Time now);

  std::atomic<uint32_t> routes_{0};
  std::atomic<uint32_t> connections_{0};
  std::atomic<Time> busySince_{};
  std::atomic<Time> fannedOutAt_{};
  std::atomic<uint32_t> peak_{0};
  std::atomic<uint32_t> previousPeak_{0};
  // Threads may race for these, at the price of one wrong verdict.
  std::atomic<Time> periodStart_{};
  std::atomic<uint64_t> sentAtStart_{0};
  std::atomic<bool> short_{false};
  std::atomic<uint64_t> sent_{0};
  std::atomic<Duration> busyTime_{};
  std::atomic<Time> countedUntil_{};

  std::atomic<const RailLoad*> soleRail_{nullptr};

  std::atomic<Time> congestedUntil_{};
  std::atomic<Time> spraysUntil_{};

  std::mutex mutex_;
  struct {
    uint64_t bytes = 0;
    double due = 0;
  } bursts_;
};

}  // namespace braid
