// One rank's offload engine, on host memory.
#pragma once

#include "cli/bench/coordinator_client.h"
#include "cli/bench/exchanger.h"
#include "cli/bench/rank_group.h"
#include "collectives/offload/copy_engine.h"
#include "collectives/offload/host_pages.h"
#include "collectives/offload/proxy_threads.h"
#include "common/net_client.h"

namespace braid::bench {

// After a failure the process exits without destroying it.
class OffloadExchanger final : public Exchanger {
 public:
  // From the BRAID_OFFLOAD_* variables. Throws on a bad one.
  static offload::EngineLayout layoutFor(int rank, int ranks);

  OffloadExchanger(const BenchOptions& options, const driver::NetClient& plugin, CoordinatorClient& coordinator,
                   int rank, int ranks);

  void connect(std::span<std::byte> sendBuffer, std::span<std::byte> receiveBuffer) override;
  void exchange(const ExchangePlan& plan, const BufferLayout& layout, const OnArrival& onArrival) override;
  void close() override;
  // A call ends as a whole, so all peers get its time.
  std::vector<int64_t> takeWaits() override;
  // Only the plugin knows.
  std::vector<RailTraffic> bytesByDevice() const override { return {}; }

  void run(const offload::OffloadCall& call);

 private:
  const BenchOptions& options_;
  CoordinatorClient& coordinator_;
  const offload::EngineLayout layout_;
  const SteadyClock clock_{};
  uint64_t fault_ = 0;
  offload::HostPages pages_;
  offload::HostCopyEngine copyEngine_;
  RankGroup group_;
  offload::OffloadCall call_;
  Log log_{[](Severity, const std::string&) {}};  // --timeout reports a call that waits
  std::unique_ptr<offload::OffloadEngine> engine_;
  std::unique_ptr<offload::ProxyThreads> proxy_;
  std::span<std::byte> sendBuffer_;
  std::span<std::byte> receiveBuffer_;
  Clock::duration waited_{};
};

}  // namespace braid::bench
