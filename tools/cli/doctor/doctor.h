#pragma once

#include "cli/doctor/options.h"

namespace braid::doctor {

// Checks this host, or under a launcher all of the job's. Returns the exit status, and throws only on misuse.
int run(const Options& options);

}  // namespace braid::doctor
