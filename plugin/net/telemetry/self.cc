#include "net/telemetry/self.h"

#include <unistd.h>

#include "common/system.h"

namespace braid::telemetry {
namespace {

// The innermost launcher comes first: srun may start torchrun or mpirun.
int32_t launchersRank(const Environment& environment) {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    const int64_t rank = parseInteger(environment.get(name)).value_or(kNoRank);
    if (rank >= 0 && rank <= INT32_MAX) return static_cast<int32_t>(rank);
  }
  return kNoRank;
}

}  // namespace

Identity identifySelf(const Environment& environment) {
  Identity self{.pid = ::getpid(), .rank = launchersRank(environment)};
  fillRandom(std::as_writable_bytes(std::span(&self.process, 1)));
  self.host.set(hostName());
  return self;
}

// The outermost launcher comes first, since only its name is the same on all hosts. PyTorch's port tells apart the
// jobs of one allocation, or of one first host.
std::string launchersJob(const Environment& environment) {
  for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "MASTER_ADDR"}) {
    std::string job(environment.get(name));
    if (job.empty()) continue;
    if (const std::string_view port = environment.get("MASTER_PORT"); !port.empty()) appendItem(job, port, ":");
    return job;
  }
  return {};
}

bool isThisProcess(const Identity& identity) { return identity.pid == ::getpid(); }

std::string_view braidVersion() { return BRAID_VERSION; }

}  // namespace braid::telemetry
