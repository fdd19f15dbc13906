// The rare news for a comm: lanes that open or fail, and what the peer says of its routes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/clock.h"
#include "common/limits.h"

namespace braid {

// Each attempt to open a route starts a generation, which ends when the route is quiesced.
using Generation = uint32_t;

struct LaneId {
  // A route needs only its first lane, and the control lane if it has that.
  bool isExtra() const { return lane != 0 && lane != kControlLane; }

  uint32_t route = 0;
  uint32_t lane = 0;
  Generation generation = 0;
};

// A connected queue pair or socket, on its way from the connection manager to its route's transport.
class Lane {
 public:
  virtual ~Lane() = default;
  // Called if the comm has no use for it. The peer must not take its end for an orderly close.
  virtual void reject() {}
};

// Why a route is given up.
enum class Cause : uint8_t {
  kLinkDown,        // its rail reports so
  kSilence,         // nothing at all is acknowledged on it
  kLane,            // one lane has failed or is stuck, though the route may be well
  kAdministrative,  // another connection has found it down, or it is no longer needed
};

// What the two ends tell each other about their routes. It fits 28 bits, so an immediate can carry it.
struct ControlMessage {
  enum Kind : uint32_t {
    kPing,     // only wants the transport's acknowledgement
    kQuiesce,  // to the receiver: the sender has stopped this generation, for the Cause in `value`
    kReport,   // the answer, for each lane: so has the receiver, and `value` slices have ever arrived
    kSuspect,  // to the sender: this generation is not working, for the Cause in `value`
    kClose,    // to the sender: the receiver is closing, and all buffers before `serial` are filled
    kLoss,     // to the receiver: the route has lost packets, and the sender's LossBackoff is at level `value`
    kOpened,   // to the receiver: the sender has this generation's first lane too, and reads CTS messages from it
    kRate,     // to the receiver: the best rate of the sender's rail
  };
  // Serials and counts travel modulo these.
  static constexpr uint32_t kSerials = 1 << 11;
  static constexpr uint32_t kValues = 1 << 7;
  static_assert(kMaxRoutes <= 1 << 4 && kMaxLanesPerRoute == 1 << 3 && kMaxSlicesPerLane < kValues);

  static ControlMessage decode(uint32_t bits) {
    return {static_cast<Kind>(bits >> 25 & 7), bits >> 21 & 15, (bits >> 10) % kSerials, bits % kValues, bits >> 7 & 7};
  }
  uint32_t encode() const { return kind << 25 | route << 21 | serial % kSerials << 10 | lane << 7 | value % kValues; }

  bool concerns(Generation generation) const { return (serial - generation) % kSerials == 0; }
  Cause cause() const { return static_cast<Cause>(value % 4); }

  Kind kind = kPing;
  uint32_t route = 0;
  uint32_t serial = 0;  // the route's generation, or in a kClose a buffer's sequence
  uint32_t value = 0;
  uint32_t lane = 0;
};

// What a probe of the peer's listener has shown.
enum class Liveness : uint8_t {
  kUnknown,
  kUnreachable,
  kUnanswered,  // its kernel has taken the call, and its threads have not: it may be stopped
  kAlive,
  kRefused,  // it has exited, unless that was a firewall
  kGone,     // it has closed this connection
};

struct LaneOpened {
  LaneId id;
  std::unique_ptr<Lane> lane;
};
struct LaneRefused {
  LaneId id;
  std::string why;
  bool blamesRoute = false;  // rather than a host's limits, or the way to the peer's listener
  Time askedAt{};
};
struct LaneFailed {
  LaneId id;
  std::string why;
};
struct ControlArrived {
  ControlMessage message;
  std::optional<uint32_t> arrivedOn;  // the route, unless it came with a probe
};
struct ProbedByPeer {
  Time outageSince = Time::max();  // as in Connection, at the peer
};
struct ProbeResult {
  Liveness liveness = Liveness::kUnknown;
  bool deliveredClose = false;
  Time outageSince = Time::max();
};
using RouteEvent = std::variant<LaneOpened, LaneRefused, LaneFailed, ControlArrived, ProbedByPeer, ProbeResult>;

// Any thread may push. The comm takes the events in order between its data calls, so nothing changes under a poll.
class EventQueue {
 public:
  // `make` runs under the lock, so it may tell the peer of a lane, and no answer can get ahead of the event.
  // Returns false if the comm has stopped.
  template <typename Make>
  bool pushWith(Make make) {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    events_.emplace_back(make());
    raise();
    return true;
  }
  [[gnu::cold, gnu::noinline]] bool push(RouteEvent event) {
    return pushWith([&] { return std::move(event); });
  }

  std::vector<RouteEvent> take() {
    raised_.exchange(false, std::memory_order_acquire);
    const std::lock_guard lock(mutex_);
    return std::exchange(events_, {});
  }

  // Drops the lanes that wait here, since a queue pair takes the peer's writes even before it is attached.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    events_.clear();
  }
  bool isClosed() const { return closed_; }

  // A comm that is woken gets the next tick, even if it is idle.
  void wake() { awake_.store(true, std::memory_order_release); }
  bool takeWake() {
    return awake_.load(std::memory_order_relaxed) && awake_.exchange(false, std::memory_order_acquire);
  }
  // One that is raised also looks at its routes in its next data call.
  void raise() {
    raised_.store(true, std::memory_order_release);
    wake();
  }
  bool isRaised() const { return raised_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> awake_{false};
  std::atomic<bool> raised_{false};
  std::atomic<bool> closed_{false};
  std::mutex mutex_;
  std::vector<RouteEvent> events_;
};

}  // namespace braid
