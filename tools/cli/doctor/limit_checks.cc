#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/doctor/checks.h"

namespace braid::doctor {
namespace {

// NCCL registers some MiB for each channel and peer, and shares as much between the ranks of a host.
constexpr int64_t kEnoughLockedBytes = int64_t{16} << 30;
constexpr int64_t kEnoughSharedBytes = int64_t{1} << 30;
// Braid adds no lanes once a quarter of the limit is in use.
constexpr int64_t kEnoughDescriptors = 8192;

int64_t limitOf(int resource, rlim_t rlimit::*which) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit.*which == RLIM_INFINITY ? kUnlimited : static_cast<int64_t>(limit.*which);
}

bool fallsShort(int64_t limit, int64_t enough) { return limit != kUnlimited && limit < enough; }

int64_t freeSharedBytes() {
  struct statvfs space {};
  if (::access("/dev/shm", W_OK) != 0 || ::statvfs("/dev/shm", &space) != 0) return 0;
  return space.f_blocks == 0 ? kUnlimited : static_cast<int64_t>(space.f_bavail * space.f_frsize);
}

}  // namespace

void checkLimits(NetworkFacts& facts) {
  // NCCL raises the soft limit on descriptors to the hard one.
  facts.limits = {limitOf(RLIMIT_MEMLOCK, &rlimit::rlim_cur), limitOf(RLIMIT_NOFILE, &rlimit::rlim_max),
                  freeSharedBytes()};
  const Limits& limits = facts.limits;
  const bool hasRdma = !facts.rails.empty() && facts.rails.front().isRdma();
  if (hasRdma && fallsShort(limits.lockedBytes, kEnoughLockedBytes)) {
    facts.findings.addHere(
        Grade::kWarning, "locked-memory", "",
        text("locked memory is limited to {} KiB, and RDMA locks every buffer", limits.lockedBytes >> 10),
        "run `ulimit -l unlimited`; give slurmd LimitMEMLOCK=infinity, and a container `--ulimit memlock=-1`");
  }
  if (fallsShort(limits.descriptors, kEnoughDescriptors)) {
    facts.findings.addHere(
        Grade::kWarning, "descriptors", "",
        text("a process may open only {} descriptors, and each connection takes some", limits.descriptors),
        "raise the hard limit to 65536: `ulimit -Hn`, LimitNOFILE for slurmd, or `--ulimit nofile` for a container");
  }
  if (fallsShort(limits.sharedMemoryBytes, kEnoughSharedBytes)) {
    facts.findings.addHere(
        Grade::kWarning, "shared-memory", "",
        "/dev/shm has under 1 GiB to write to, and NCCL joins a host's ranks there",
        "clear out /dev/shm; give a container `--shm-size=8g`, and a pod an emptyDir there with `medium: Memory`");
  }
}

}  // namespace braid::doctor
