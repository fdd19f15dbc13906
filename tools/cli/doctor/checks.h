// The checks of one host. Any of them may block, so only a subprocess calls them.
#pragma once

#include "cli/doctor/doctor.h"
#include "cli/doctor/facts.h"
#include "common/environment.h"

namespace braid {
class Host;
}

namespace braid::doctor {

// Adds the variables of NCCL's configuration files to this process's, as NCCL does before it loads a plugin.
void applyNcclConf(Findings& findings);

// Returns the settings that Braid accepts, so that one bad value does not hide everything else.
Environment checkSettings(const Environment& environment, NetworkFacts& facts);

// Finds the rails with the plugin's own code, and checks them.
void checkRails(const Environment& settings, const DoctorOptions& options, NetworkFacts& facts);

// Links, NUMA nodes, and the way from each GPU to the rails. `facts.rails` are the host's endpoints.
void checkPci(const Host& host, const std::string& sysfsRoot, NetworkFacts& facts);

void checkLimits(NetworkFacts& facts);

// Loads and starts the plugin, as NCCL would. Returns the ncclNet versions that it exports.
std::vector<int> checkPlugin(const Environment& environment, SoftwareFacts& facts);

// Finds each NCCL that a job here might use, without running any.
void checkNccl(const Environment& environment, const DoctorOptions& options, const std::vector<int>& netVersions,
               SoftwareFacts& facts);

}  // namespace braid::doctor
