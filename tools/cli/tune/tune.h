// `braid tune`: rank 0 conducts, and every rank serves.
#pragma once

#include "cli/tune/options.h"

namespace braid::tune {

// Returns the status to exit with.
int run(const Options& options);

}  // namespace braid::tune
