// All-to-all as NCCL does it on windows: a put and a signal to each peer.
#pragma once

#include "cli/bench/exchanger.h"
#include "cli/bench/rank_group.h"

namespace braid::bench {

// After a failure the process exits without destroying it.
class OneSidedExchanger final : public Exchanger {
 public:
  OneSidedExchanger(const BenchOptions& options, const driver::NetClient& plugin, CoordinatorClient& coordinator,
                    int rank, int ranks);

  void connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) override;
  void exchange(const ExchangePlan& plan, const BufferLayout& layout, const OnArrival& onArrival) override;
  void close() override;
  std::vector<int64_t> takeWaits() override;
  // Only the plugin knows.
  std::vector<RailTraffic> bytesByDevice() const override { return {}; }

 private:
  enum Window : uint8_t { kSend = 1, kReceive, kSignals };

  void post(int peer, const BufferLayout& layout);

  const BenchOptions& options_;
  CoordinatorClient& coordinator_;
  const int rank_;
  const int ranks_;
  std::vector<uint64_t> signals_;  // by peer: the exchanges whose bytes have landed here
  RankGroup group_;
  uint64_t exchanges_ = 0;
  std::vector<int64_t> waits_;
};

}  // namespace braid::bench
