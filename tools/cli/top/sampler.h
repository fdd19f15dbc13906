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
  struct Watched {
    Holder holder;
    std::unique_ptr<MappedSegment> segment;
    bool owned = false;  // else the holder is a child, and the owner is dead
    History history;
  };

  void search();
  void consider(const Holder& holder);
  // Nothing once there is no more to say of it.
  std::optional<Process> sample(Watched& watched) const;
  void addRails(const Watched& watched, const Process& process, std::vector<Rail>& rails) const;
  std::vector<NicCounter> nicCounters(const Watched& watched, const watch::RailRecord& rail) const;
  void rateNicCounters(std::vector<Rail>& rails);

  std::vector<pid_t> pids_;
  std::string sysfsRoot_;
  std::map<ino_t, Watched> watched_;
  std::vector<std::string> refusals_;
  Time nextSearch_{};
  std::map<std::array<std::string, 3>, uint64_t> nicTotals_;  // by host, rail and counter
  Time nicTotalsAt_{};
};

}  // namespace braid::top
