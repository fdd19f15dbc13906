// Offload engines on real net engines, all in one thread and in virtual time.
#pragma once

#include <gtest/gtest.h>

#include "cli/bench/stress.h"
#include "cluster.h"
#include "collectives/offload/copy_engine.h"
#include "collectives/offload/engine.h"
#include "collectives/offload/host_pages.h"
#include "engine_host.h"
#include "net/rma/group.h"

namespace braid::offload {

struct JobOptions {
  int ranks = 2;
  int workers = 1;
  int nics = 1;
  size_t slotBytes = 80 << 10;
  Duration timeout = std::chrono::seconds(3);
  Duration pollPeriod = std::chrono::microseconds(10);
};

class VirtualJob {
 public:
  struct Rank {
    explicit Rank(fabric::Plugin& plugin) : group(*plugin.engine(), {0}) {}

    rma::Group group;
    HostCopyEngine copyEngine;
    uint64_t fault = 0;
    std::unique_ptr<OffloadEngine> engine;
  };

  explicit VirtualJob(const JobOptions& options)
      : cluster({.hosts = options.ranks, .nicsPerHost = options.nics, .train = 8}, placementOf(options),
                fabric::braidSide({{"BRAID_BORROW", "all"}}, false), options.pollPeriod),
        clock_(cluster.network()) {
    for (int rank = 0; rank < options.ranks; ++rank) ranks.emplace_back(cluster.plugin(rank));
    connect();
    for (int rank = 0; rank < options.ranks; ++rank) {
      const EngineLayout layout{rank, options.ranks, options.workers, options.slotBytes, options.timeout};
      const rma::WindowMemory planes{pages_.take(layout.planeBytes()), layout.planeBytes()};
      Rank& own = ranks[rank];
      own.engine = std::make_unique<OffloadEngine>(layout, clock_, own.group, own.copyEngine, log_,
                                                   OffloadEngine::Memory{pages_, &own.fault, planes});
    }
  }

  // Window 0, by rank.
  std::vector<std::span<uint64_t>> addWindow(size_t bytes) {
    std::vector<std::span<uint64_t>> windows;
    for (Rank& rank : ranks) {
      windows.emplace_back(pages_.takeFor<uint64_t>(bytes / sizeof(uint64_t)), bytes / sizeof(uint64_t));
      rank.engine->windows().nextId();
      rank.engine->windows().add(0, {std::as_writable_bytes(windows.back()).data(), bytes},
                                 std::vector<uint64_t>(ranks.size(), bytes));
    }
    return windows;
  }

  braidDevice* device(int rank) { return ranks[rank].engine->forHost(); }

  // Steps every worker once, and calls `afterwards` for each rank at that moment. A worker's error comes out here.
  void sweep(const std::function<void(int rank)>& afterwards = [](int /*rank*/) {}) {
    cluster.sweep([&](int rank) {
      cluster.step(rank);
      OffloadEngine& engine = *ranks[rank].engine;
      for (int worker = 0; worker < engine.layout().workers; ++worker) engine.worker(worker).step();
      afterwards(rank);
    });
  }

  // The text of the first error within ten seconds.
  std::string failure() {
    try {
      for (const auto end = cluster.now() + std::chrono::seconds(10); cluster.now() < end;) sweep();
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  // Each rank makes its next call as soon as its last is over, or after its delay. Returns the count of wrong bytes.
  uint64_t stress(uint64_t calls, size_t mostBytes, const std::function<void(uint64_t call)>& beforeCallOfRank0 = {}) {
    struct Caller {
      bench::Stress stress;
      uint64_t ended = 0;
      bool inCall = false;
      Duration readyAt{};
    };
    std::vector<Caller> callers;
    callers.reserve(ranks.size());
    for (int rank = 0; rank < cluster.size(); ++rank) callers.push_back({{rank, cluster.size(), mostBytes}});
    uint64_t wrongBytes = 0;
    const auto visit = [&](int rank) {
      Caller& caller = callers[rank];
      if (caller.inCall && ranks[rank].copyEngine.isIdle()) {
        for (int peer = 0; peer < cluster.size(); ++peer) wrongBytes += caller.stress.check(peer).bytes;
        caller.inCall = false;
        caller.readyAt = cluster.now() + caller.stress.delayBefore(++caller.ended);
      }
      if (caller.inCall || caller.ended == calls || cluster.now() < caller.readyAt) return;
      if (rank == 0 && beforeCallOfRank0) beforeCallOfRank0(caller.ended);
      ranks[rank].copyEngine.begin(caller.stress.prepare(caller.ended));
      caller.inCall = true;
    };
    while (std::ranges::min_element(callers, {}, &Caller::ended)->ended < calls) sweep(visit);
    return wrongBytes;
  }

  // True if these ranks' calls all end within a second.
  bool finish(std::initializer_list<int> callers) {
    const auto isIdle = [&](int rank) { return ranks[rank].copyEngine.isIdle(); };
    for (const auto end = cluster.now() + std::chrono::seconds(1); cluster.now() < end; sweep()) {
      if (std::ranges::all_of(callers, isIdle)) return true;
    }
    return false;
  }

  std::vector<std::string> warnings;

 private:
  Log log_{[this](Severity /*severity*/, const std::string& line) { warnings.push_back(line); }};
  HostPages pages_;  // before the cluster, whose NICs have it registered

 public:
  fabric::Cluster cluster;
  std::deque<Rank> ranks;

 private:
  static fabric::Placement placementOf(const JobOptions& options) {
    fabric::Placement placement;
    for (int host = 0; host < options.ranks; ++host) {
      placement.seats.push_back({host, options.nics == 1 ? std::vector{0} : std::vector{0, 1}});
    }
    return placement;
  }

  void connect() {
    std::vector<rma::GroupHandle> handles;
    handles.reserve(ranks.size());
    for (const Rank& rank : ranks) handles.push_back(rank.group.handle());
    for (bool missing = true; std::exchange(missing, false);) {
      cluster.requireProgress([] { return ", while connecting"; });
      cluster.network().advanceTo(cluster.now() + std::chrono::microseconds(100));
      cluster.sweep([&](int rank) {
        cluster.step(rank);
        int peer = 0;
        rma::check(ranks[rank].group.connect(handles, rank, peer));
        missing |= peer >= 0;
      });
    }
  }

  fabric::NetworkClock clock_;
};

}  // namespace braid::offload
