#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "lane/lanes.h"
#include "lane/supply.h"
#include "route/gate.h"
#include "route/lane_set.h"
#include "route/meter.h"
#include "topology/rail.h"

namespace braid {

// Another rail belongs to another GPU's traffic, and a far one also crosses the root complex.
inline constexpr double kBorrowedHandicap = 1.1;
inline constexpr double kFarHandicap = 2;

// When a route carries data.
enum class Duty : uint8_t {
  kHome,
  kAlways,
  kRelief,     // while a home route lags
  kFarRelief,  // the same, and never for GPU memory
};

// One route of one connection.
struct RouteUse {
  RailBytes* bytes = nullptr;
  Meter* meter = nullptr;
  Gate* gate = nullptr;  // the receiver's; null with groups off
  // The rest is the sender's.
  uint32_t lanes = 1;  // 0 on standby
  LaneSet::Rules laneRules;
  Duty duty = Duty::kHome;
  double handicap = 1;              // how much sooner than the home route it must finish to be chosen
  std::optional<double> fixedRate;  // replaces the meter's
};

// What a handshake yields.
template <typename LanesType>
struct Established {
  std::string peer;
  std::unique_ptr<LanesType> lanes;
  LaneTraits traits;
  std::vector<RouteUse> routes;
  RailBytes* eagerBytes = nullptr;
  std::shared_ptr<LaneSupply> supply;  // the sender's
  std::shared_ptr<void> annex;         // the receiver's: it takes more lanes for as long as it keeps this
  uint64_t peerId = 0;                 // the receiver's: equal for all connections from one process
};

class Connection;

struct Request {
  Connection* connection = nullptr;
  bool done = false;
};

// What both ends of NCCL's one-way comm have in common: memory, failure, and the lock.
//
// The data calls come from one thread. The lock is for the rare others: registration, and the background tick.
// The first failure halts the lanes and is final, but requests that were done before it still report so.
class Connection {
 public:
  virtual ~Connection() = default;

  Memory* registerMemory(const MemoryRange& range);

  // NCCL aborts by deregistering memory that requests still use, so that ends the connection.
  void deregisterMemory(Memory* memory);

  // True once for each request, which then belongs to the connection again. `sizes` may be null.
  bool test(Request& request, int* sizes);

  // From the background thread. It does what is owed to the peer when the caller has stopped calling.
  void tick(Time now);

  // Gives completed sends a moment to leave the host.
  void drain();

 protected:
  explicit Connection(std::string title) : title_(std::move(title)) {}

  // Runs a data call under the lock. An error in it ends the connection.
  template <typename Body>
  auto call(Body body) {
    const std::lock_guard lock(mutex_);
    noteCall();
    throwIfFailed();
    try {
      return body();
    } catch (const std::exception& caught) {
      fail(caught);
      throw Error(*failure_);
    }
  }

  // For a call that cannot go on without the peer.
  void throwIfPeerLeft() const;
  [[noreturn]] static void throwOversized(size_t size, int tag, size_t capacity);

  virtual Lanes& lanes() = 0;
  virtual void advance() = 0;
  virtual void tend(bool neglected) = 0;
  virtual bool busy() const = 0;
  virtual bool uses(const Memory& memory) const = 0;
  virtual void retire(Request& request, int* sizes) = 0;
  virtual void onHalt() {}

 private:
  void noteCall() {
    called_ = true;
    watched_.store(true, std::memory_order_relaxed);
  }
  void throwIfFailed() const {
    if (failure_) throw Error(*failure_);
  }
  void fail(const std::exception& cause);
  void watchPeer(Time now);

  const std::string title_;
  std::mutex mutex_;
  std::optional<Error> failure_;
  std::vector<std::unique_ptr<Memory>> memories_;

  std::atomic<bool> watched_{false};
  bool called_ = false;
  Time nextPeerCheck_{};
  bool peerHungUp_ = false;
  bool peerLeft_ = false;
};

}  // namespace braid
