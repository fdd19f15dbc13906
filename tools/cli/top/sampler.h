// Takes snapshots of this host.
#pragma once

#include <memory>

#include "cli/top/history.h"
#include "cli/top/segment.h"
#include "common/clock.h"

namespace braid::top {

class Sampler {
 public:
  // With no `pids`, of every process that this user may read. With no `sysfsRoot`, each process says where its is.
  Sampler(std::vector<pid_t> pids, std::string sysfsRoot) : pids_(std::move(pids)), sysfsRoot_(std::move(sysfsRoot)) {}

  // Its rates are those since the call before.
  Snapshot take();

 private:
  struct WatchedProcess {
    SegmentHolder holder;
    std::unique_ptr<MappedSegment> segment;
    bool owned = false;  // else the holder is a child, and the owner is dead
    RateHistory history;
  };

  void search();
  void consider(const SegmentHolder& holder);
  // Nothing once there is no more to say of it.
  std::optional<ProcessSnapshot> sample(WatchedProcess& watched) const;
  void addRails(const WatchedProcess& watched, const ProcessSnapshot& process, std::vector<RailSnapshot>& rails) const;
  std::vector<NicCounter> nicCounters(const WatchedProcess& watched, const telemetry::RailRecord& rail) const;
  void rateNicCounters(std::vector<RailSnapshot>& rails);

  std::vector<pid_t> pids_;
  std::string sysfsRoot_;
  std::map<ino_t, WatchedProcess> watched_;
  std::vector<std::string> refusals_;
  Time nextSearch_{};
  std::map<std::array<std::string, 3>, uint64_t> nicTotals_;  // by host, rail and counter
  Time nicTotalsAt_{};
};

}  // namespace braid::top
