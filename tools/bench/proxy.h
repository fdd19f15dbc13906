// One rank's connections, and the calls that NCCL's proxy would make on them.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "bench/link.h"
#include "bench/plan.h"
#include "driver/plugin.h"

namespace braid::bench {

// Throws unless `result` is success. `call` names what was tried.
void require(ncclResult_t result, std::string_view call);

struct Device {
  int index;
  std::string name;
};

// Where one all-to-all's bytes lie in a buffer: the peers in order, leaving out the rank itself.
struct Layout {
  int rank;
  size_t start;
  size_t peerBytes;
  bool byPeer = true;  // a schedule's streams count their offsets from the start

  size_t offsetOf(int peer) const { return start + (byPeer ? (peer < rank ? peer : peer - 1) * peerBytes : 0); }
};

// A receive that has completed. A stream's messages arrive in order.
struct Arrival {
  int peer;
  size_t offset;  // in the bytes from that peer
  size_t bytes;
};
using OnArrival = std::function<void(const Arrival&)>;

// Nothing is closed on destruction: after a failure the process exits, and after success `close` reports errors.
class Proxy {
 public:
  // The rank's peers are the first `reach` ranks, less itself.
  Proxy(driver::Plugin& plugin, Link& link, int rank, int ranks, int reach, int channels, std::vector<Device> devices);

  // Makes a connection in each direction, for each peer and channel, and registers the buffers with all of them.
  void connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer);
  // Tells the plugin what traffic is coming.
  void forecast(const Plan& plan);
  // Runs one all-to-all to its end.
  void exchange(const Plan& plan, const Layout& layout, const OnArrival& onArrival);
  void close();

  // By peer: the nanoseconds from posting the first receive of each all-to-all to completing the last, on the peer's
  // slowest channel, since the last call.
  std::vector<int64_t> takeWaits();

  int channels() const { return channels_; }
  std::chrono::nanoseconds connectTime() const { return connectTime_; }
  uint64_t messagesSent() const { return messagesSent_; }
  std::vector<RailBytes> bytesByDevice() const;

 private:
  struct Connection {
    int peer;
    int channel;
    bool sends;
    std::array<char, NCCL_NET_HANDLE_MAXSIZE> handle{};
    void* listener = nullptr;
    void* comm = nullptr;
    void* registration = nullptr;
    uint64_t bytesMoved = 0;
    std::chrono::nanoseconds waited{};

    // The stream under way, in messages.
    size_t posted = 0;
    size_t done = 0;
    Clock::time_point began{};  // if it receives
    std::array<void*, NCCL_NET_MAX_REQUESTS> requests{};
  };

  // Runs the batches of one channel and direction.
  struct Cursor {
    const Queue* queue;
    int channel;
    bool sends;
    size_t batch = 0;

    bool finished() const { return batch == queue->size(); }
  };

  size_t indexOf(int peer, int channel, bool sends) const;
  const Device& deviceOf(const Connection& connection) const;
  void check(ncclResult_t result, const char* call, const Connection& connection) const;

  void swapHandles();
  bool tryToConnect(Connection& connection);

  bool advance(Cursor& cursor);
  bool post(Connection& connection, const Stream& stream, size_t window);
  bool testOldest(Connection& connection, const Stream& stream);
  size_t messageBytes(const Stream& stream, size_t message) const;
  std::string describeWaits() const;

  driver::Plugin& plugin_;
  Link& link_;
  int rank_;
  int ranks_;
  int channels_;
  std::vector<Device> devices_;
  std::vector<Connection> connections_;
  std::span<std::byte> sendBuffer_;
  std::span<std::byte> receiveBuffer_;
  std::chrono::nanoseconds connectTime_{};  // without the wait for the peers' handles
  uint64_t messagesSent_ = 0;

  // The all-to-all under way.
  size_t chunkBytes_ = 0;
  Layout layout_{};
  const OnArrival* onArrival_ = nullptr;
  std::vector<Cursor> cursors_;
};

}  // namespace braid::bench
