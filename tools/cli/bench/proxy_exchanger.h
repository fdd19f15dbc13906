// One rank's connections, and the calls that NCCL's proxy would make on them.
#pragma once

#include <array>

#include "cli/bench/coordinator_client.h"
#include "cli/bench/exchanger.h"
#include "common/net_client.h"

namespace braid::bench {

// Throws unless `result` is success. `call` names what was tried.
void require(ncclResult_t result, std::string_view call);

struct PluginDevice {
  int index;
  std::string name;
};

// Nothing is closed on destruction: after a failure the process exits, and after success `close` reports errors.
class ProxyExchanger final : public Exchanger {
 public:
  // The rank's peers are the first `reach` ranks, less itself.
  ProxyExchanger(driver::NetClient& plugin, CoordinatorClient& coordinator, int rank, int ranks, int reach,
                 int channels, std::vector<PluginDevice> devices);

  // A connection in each direction, for each peer and channel, with the buffers registered on all of them.
  void connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) override;
  void hintTraffic(const ExchangePlan& plan) override;
  void exchange(const ExchangePlan& plan, const BufferLayout& layout, const OnArrival& onArrival) override;
  void close() override;
  // From posting the first receive to completing the last, on the peer's slowest channel.
  std::vector<int64_t> takeWaits() override;
  std::vector<RailTraffic> bytesByDevice() const override;

  int channels() const { return channels_; }

 private:
  struct PeerComm {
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
    const BatchQueue* queue;
    int channel;
    bool sends;
    size_t batch = 0;

    bool finished() const { return batch == queue->size(); }
  };

  size_t indexOf(int peer, int channel, bool sends) const;
  const PluginDevice& deviceOf(const PeerComm& connection) const;
  void check(ncclResult_t result, const char* call, const PeerComm& connection) const;

  void swapHandles();
  bool tryToConnect(PeerComm& connection);

  bool advance(Cursor& cursor);
  bool post(PeerComm& connection, const PeerStream& stream, size_t window);
  bool testOldest(PeerComm& connection, const PeerStream& stream);
  size_t messageBytes(const PeerStream& stream, size_t message) const;
  std::string describeWaits() const;

  driver::NetClient& plugin_;
  CoordinatorClient& coordinator_;
  int rank_;
  int ranks_;
  int channels_;
  std::vector<PluginDevice> devices_;
  std::vector<PeerComm> connections_;
  std::span<std::byte> sendBuffer_;
  std::span<std::byte> receiveBuffer_;

  // The all-to-all under way.
  size_t chunkBytes_ = 0;
  BufferLayout layout_{};
  const OnArrival* onArrival_ = nullptr;
  std::vector<Cursor> cursors_;
};

}  // namespace braid::bench
