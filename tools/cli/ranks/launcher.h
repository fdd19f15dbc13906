// Reads from a launcher's environment which rank this process is, and where it can meet rank 0. Pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"

namespace braid::ranks {

inline constexpr int kLargestJob = 4096;  // ranks

// What the command line says of the job.
struct LaunchFlags {
  std::string rendezvous;  // HOST:PORT; empty leaves the place to the launcher
  std::string job;         // tells this job from others there, so it should differ from command to command
  bool ownRanks = false;   // `ownFlag` was given
  const char* ownFlag = "--ranks";
};

struct RendezvousPoint {
  enum Kind {
    kLocal,   // every rank is on this host: a local socket named after the job
    kHost,    // rank 0 is on `hosts[0]`, at the first of `ports` that is free
    kFile,    // nobody knows where rank 0 is, so it leaves its addresses (`hosts`, if any) in one of `directories`
    kPassed,  // rank 0 listens at any port of each of `hosts`, and tells the others as it starts them
  };
  Kind kind = kLocal;
  std::vector<std::string> hosts;
  std::vector<int> ports;
  std::vector<std::string> directories;
};

struct JobLaunch {
  std::string launcher;
  int rank;
  int ranks;
  std::string job;  // equal on this job's ranks, and different from other jobs' as far as the launcher lets us tell
  RendezvousPoint place;
};

// Returns nothing if no launcher started this process as one of several ranks. Throws on a bad flag or variable.
std::optional<JobLaunch> detectLaunch(const LaunchFlags& flags, const Environment::Variables& environment);

// Reads the value of --rendezvous.
RendezvousPoint parseRendezvous(const std::string& input);

// The first name in one of Slurm's host lists: "gpu[07-09,12],login" gives "gpu07".
std::string firstSlurmHost(std::string_view list);

}  // namespace braid::ranks
