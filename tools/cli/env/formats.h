// The ways in which `braid env` prints its changes.
#pragma once

#include "cli/env/changes.h"

namespace braid::env {

// `format` is sh, mpirun, file or json. `environment` has the settings that mpirun must pass on too.
std::string formatChanges(std::string_view format, const std::vector<Change>& changes, const Environment& environment);

}  // namespace braid::env
