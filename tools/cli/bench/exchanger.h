// What carries a rank's all-to-alls: NCCL's way of calling the plugin, puts and signals, or the offload engine.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cli/bench/messages.h"
#include "cli/bench/plan.h"

namespace braid::bench {

// Where one all-to-all's bytes lie in a buffer: the peers in order, leaving out the rank itself.
struct BufferLayout {
  int rank;
  size_t start;
  size_t peerBytes;
  bool byPeer = true;  // a schedule's streams count their offsets from the start

  size_t offsetOf(int peer) const { return start + (byPeer ? (peer < rank ? peer : peer - 1) * peerBytes : 0); }
};

// A receive that has completed. A stream's messages arrive in order.
struct CompletedReceive {
  int peer;
  size_t offset;  // in the bytes from that peer
  size_t bytes;
};
using OnArrival = std::function<void(const CompletedReceive&)>;

class Exchanger {
 public:
  virtual ~Exchanger() = default;

  // Makes its connections, for exchanges between these buffers.
  virtual void connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) = 0;
  // Tells the plugin what traffic is coming.
  virtual void hintTraffic(const ExchangePlan& /*plan*/) {}
  // Runs one all-to-all to its end.
  virtual void exchange(const ExchangePlan& plan, const BufferLayout& layout, const OnArrival& onArrival) = 0;
  virtual void close() = 0;

  // By peer: the nanoseconds that the all-to-alls since the last call have waited for its bytes.
  virtual std::vector<int64_t> takeWaits() = 0;
  virtual std::vector<RailTraffic> bytesByDevice() const = 0;

  std::chrono::nanoseconds connectTime() const { return connectTime_; }
  uint64_t messagesSent() const { return messagesSent_; }

 protected:
  std::chrono::nanoseconds connectTime_{};  // without the wait for the peers' handles
  uint64_t messagesSent_ = 0;
};

}  // namespace braid::bench
