#pragma once

#include <map>

#include "common/background_writer.h"
#include "common/environment.h"
#include "common/log.h"
#include "net/telemetry/counters_layout.h"

namespace braid::telemetry {

// What `braid report` reads after a job: the incidents, the connections that failed, and whom the process waited for.
// Any thread may call it.
class IncidentRecord {
 public:
  // A wait is a stall once it has lasted for `stallAfter`.
  IncidentRecord(const std::string& folder, const Identity& self, const Environment& environment, Duration stallAfter);

  void add(const Incident& incident);

  // One of the process's connections, for as long as it is open.
  class Waiter {
   public:
    Waiter(IncidentRecord& record, const Identity& peer) : record_(record), peer_(peer) {}
    ~Waiter() { abandon(); }
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;

    void onWait(Wait what, Time since, Time now);
    bool isStalled() const { return stalled_; }
    void onFailure(bool peerLeft, bool cutOff, std::string_view message);
    // A stall that is given up, as by a watchdog, stays the record's last word.
    void abandon();

   private:
    IncidentRecord& record_;
    const Identity peer_;
    bool stalled_ = false;
  };

  // Records the stalls if they have changed, and else each time that the longest has doubled.
  void sweep(Time now, Log& log);
  // Does that for an exit, and waits a moment for the disk.
  void flush(Time now);

 private:
  struct Stall {
    Identity peer;
    Wait what = Wait::kNothing;
    Time since{};
  };

  void recordDueStalls(Time dueBy, Time now);

  const Identity self_;
  const Duration stallAfter_;
  const std::shared_ptr<BackgroundWriter> file_;  // the disk may be as dead as the network
  bool hasWarned_ = false;

  std::mutex mutex_;
  std::map<const Waiter*, Stall> stalls_;
  Time recordStallsAt_ = Time::max();
};

}  // namespace braid::telemetry
