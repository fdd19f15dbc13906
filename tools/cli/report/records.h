// The processes' records of incidents, as read from their files. Times are seconds since 1970.
#pragma once

#include <variant>

#include "cli/top/snapshot.h"
#include "common/incident.h"

namespace braid::report {

using top::ProcessId;

struct Stall {
  ProcessId peer;
  telemetry::Wait what = telemetry::Wait::kNothing;
  double seconds = 0;
};
using Stalls = std::vector<Stall>;  // all that a process has at one time

struct Failure {
  ProcessId peer;
  bool peerLeft = false;
  bool cutOff = false;  // no route was left
  std::string message;
};

struct Event {
  double time = 0;
  std::variant<Incident, Stalls, Failure> what;
};

struct Record {
  ProcessId who;
  std::string job;  // the launcher's name for it, or nothing
  double started = 0;
  std::vector<Event> events;  // oldest first
};
using Job = std::vector<Record>;

// Throws if it is no such record. Damaged lines, as a kill can leave one, are counted and left out.
Record parseRecord(std::string_view content, size_t& damagedLines);

// Joins each process's files, and sorts the processes into jobs, the latest first. Processes are of one job if their
// launcher says the same of them, and each started before the others had all fallen silent.
std::vector<Job> sortIntoJobs(std::vector<Record> files);

}  // namespace braid::report
