#include "common/topology/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "common/fingerprint.h"
#include "common/system.h"

namespace braid {
namespace {

std::optional<double> ratio(std::string_view quota, std::string_view period) {
  const int64_t allowed = parseInteger(quota).value_or(0);
  const int64_t whole = parseInteger(period).value_or(0);
  if (allowed <= 0 || whole <= 0) return std::nullopt;
  return static_cast<double>(allowed) / static_cast<double>(whole);
}

// The tightest quota from this process's cgroup up to the root.
std::optional<double> readQuota(const std::string& mount) {
  auto tightest = ratio(readLine(mount + "/cpu/cpu.cfs_quota_us").value_or(""),
                        readLine(mount + "/cpu/cpu.cfs_period_us").value_or(""));
  const std::string membership = readLine("/proc/self/cgroup").value_or("");
  std::string group = membership.starts_with("0::/") ? membership.substr(3) : "";
  while (true) {
    const std::string limit = readLine(mount + group + "/cpu.max").value_or("");
    const auto words = split(limit, " ");
    const auto quota = words.size() == 2 ? ratio(words[0], words[1]) : std::nullopt;
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    if (group.empty()) return tightest;
    group.resize(group.rfind('/'));
  }
}

int localRanks(const Environment& environment) {
  for (const char* name :
       {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"}) {
    const int64_t count = parseInteger(environment.get(name)).value_or(0);
    if (count > 0 && count < 4096) return static_cast<int>(count);
  }
  return 1;
}

}  // namespace

Cores Cores::ofProcess(const Environment& environment, const std::string& sysfsRoot) {
  const int online = static_cast<int>(std::max(1L, ::sysconf(_SC_NPROCESSORS_ONLN)));
  cpu_set_t allowed{};
  return {.machine = online,
          .affinity = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : online,
          .affinityDigest = fingerprint({reinterpret_cast<const char*>(&allowed), sizeof allowed}),
          .quota = readQuota(sysfsRoot + "/fs/cgroup"),
          .launchedTogether = localRanks(environment)};
}

int Cores::share(int sharers) const {
  const int cores = std::min(affinity / sharers, machine / launchedTogether);
  return quota ? std::min(cores, static_cast<int>(*quota / launchedTogether)) : cores;
}

}  // namespace braid
