#include "cli/ranks/launcher.h"

#include <algorithm>
#include <array>

#include "cli/shared/text.h"
#include "common/error.h"
#include "common/fingerprint.h"

namespace braid::ranks {
namespace {

using Variables = Environment::Variables;

constexpr int kPortsToTry = 8;
constexpr int kHighestPort = 65535;

std::string lookUp(const Variables& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

RendezvousPoint atHost(const std::string& host, int firstPort) {
  RendezvousPoint place{RendezvousPoint::kHost, {host}};
  for (int i = 0; i < kPortsToTry; ++i) place.ports.push_back(firstPort + i);
  return place;
}

// MASTER_PORT itself belongs to torchrun's store.
std::optional<RendezvousPoint> besideMaster(const Variables& environment, const std::string& /*job*/) {
  const std::string host = lookUp(environment, "MASTER_ADDR");
  if (host.empty()) return std::nullopt;
  const int port = parseNumber("MASTER_PORT", lookUp(environment, "MASTER_PORT"), 1, kHighestPort);
  return atHost(host, port + kPortsToTry <= kHighestPort ? port + 1 : port - kPortsToTry);
}

// The ports stay below Linux's ephemeral range.
std::optional<RendezvousPoint> onFirstNode(const Variables& environment, const std::string& job) {
  if (lookUp(environment, "SLURM_STEP_NUM_NODES") == "1") return RendezvousPoint{};
  const std::string host = firstSlurmHost(lookUp(environment, "SLURM_STEP_NODELIST"));
  if (host.empty()) return std::nullopt;
  return atHost(host, 20000 + static_cast<int>(fingerprint(job) % 9000));
}

// Open MPI tells a rank where mpirun is, but rank 0 need not be there. Up to version 4 it also gives the addresses of
// the rank's own daemon, as "ID;tcp://A,B:PORT": those are the ones that the user lets control traffic use.
std::optional<RendezvousPoint> throughFile(const Variables& environment, const std::string& /*job*/) {
  RendezvousPoint place{RendezvousPoint::kFile, {}, {}, {"."}};
  if (const std::string home = lookUp(environment, "HOME"); !home.empty()) place.directories.push_back(home);
  const std::string uri = lookUp(environment, "OMPI_MCA_orte_local_daemon_uri");
  constexpr std::string_view kScheme = "tcp://";
  for (size_t start = uri.find(kScheme), skip = kScheme.size(); start != std::string::npos; skip = 1) {
    const size_t end = uri.find_first_of(",:", start + skip);
    if (end == std::string::npos) break;
    place.hosts.push_back(uri.substr(start + skip, end - start - skip));
    start = uri[end] == ',' ? end : std::string::npos;
  }
  return place;
}

std::optional<RendezvousPoint> nowhere(const Variables& /*environment*/, const std::string& /*job*/) {
  return std::nullopt;
}

struct LauncherVariables {
  const char* name;
  const char* marker;  // this and the next five are names of variables
  const char* rank;
  const char* ranks;
  const char* ranksOnHost;
  std::array<const char*, 2> job;
  std::optional<RendezvousPoint> (*place)(const Variables&, const std::string& job);
};

// Innermost first: srun may start torchrun or mpirun, and a scheduler may set RANK around any of them.
// clang-format off
constexpr std::array<LauncherVariables, 5> kLaunchers{{
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, besideMaster},
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}, throughFile},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "", {"", ""}, nowhere},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}, onFirstNode},
    {"environment", "WORLD_SIZE", "RANK", "WORLD_SIZE", "", {"MASTER_PORT", ""}, besideMaster},
}};
// clang-format on

}  // namespace

std::optional<JobLaunch> detectLaunch(const LaunchFlags& flags, const Variables& environment) {
  // A launcher of one task, such as an interactive srun, is only a shell.
  const auto launcher = std::find_if(kLaunchers.begin(), kLaunchers.end(), [&](const LauncherVariables& candidate) {
    return environment.contains(candidate.marker) && lookUp(environment, candidate.ranks) != "1";
  });
  const bool onlyVariables = launcher == kLaunchers.end() - 1;
  if (launcher == kLaunchers.end() || (onlyVariables && flags.ownRanks)) {
    if (flags.rendezvous.empty()) return std::nullopt;
    throw Error(Fault::kUsage,
                "--rendezvous is for ranks that something else starts; use mpirun, srun or torchrun, or set RANK and "
                "WORLD_SIZE, and leave out --ranks");
  }
  if (flags.ownRanks) {
    throw Error(Fault::kUsage, "{0} starts ranks of its own, but {1} has started them already; leave out {0}",
                flags.ownFlag, launcher->name);
  }

  JobLaunch launch{launcher->name};
  launch.ranks = parseNumber(launcher->ranks, lookUp(environment, launcher->ranks), 2, kLargestJob);
  launch.rank = parseNumber(launcher->rank, lookUp(environment, launcher->rank), 0, launch.ranks - 1);
  launch.job = text("{} {} {} {}", launch.ranks, lookUp(environment, launcher->job[0]),
                    lookUp(environment, launcher->job[1]), flags.job);
  if (!flags.rendezvous.empty()) {
    launch.place = parseRendezvous(flags.rendezvous);
  } else if (lookUp(environment, launcher->ranksOnHost) != std::to_string(launch.ranks)) {
    std::optional<RendezvousPoint> place = launcher->place(environment, launch.job);
    if (!place) {
      throw Error(
          Fault::kUsage,
          "{} is set, but nothing says where rank 0 is; add --rendezvous HOST:PORT, with a free port on rank 0's host",
          launcher->ranks);
    }
    launch.place = std::move(*place);
  }
  return launch;
}

RendezvousPoint parseRendezvous(const std::string& input) {
  const size_t colon = input.rfind(':');
  std::string host = input.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (colon == std::string::npos || host.empty()) {
    throw Error(Fault::kUsage, "--rendezvous: '{}' is not HOST:PORT; write it like node1:29600 or [fd00::1]:29600",
                input);
  }
  return {RendezvousPoint::kHost,
          {host},
          {parseNumber("the port of --rendezvous", input.substr(colon + 1), 1, kHighestPort)}};
}

std::string firstSlurmHost(std::string_view list) {
  std::string host;
  for (size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

}  // namespace braid::ranks
