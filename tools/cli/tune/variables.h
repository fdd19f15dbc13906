// Searches for the NCCL variables that make all-to-all fastest.
#pragma once

#include "cli/tune/survey.h"
#include "common/environment.h"

namespace braid::tune {

// Only those that beat NCCL's defaults twice. It leaves alone what `environment` sets.
Variables findVariables(Stand& stand, const Environment& environment, const Options& options, const Progress& progress);

}  // namespace braid::tune
