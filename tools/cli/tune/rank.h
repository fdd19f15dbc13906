// A rank of `braid tune`. It never touches CUDA itself, so that it can fork a worker for each set of variables.
#pragma once

#include "cli/ranks/wire.h"

namespace braid::tune {

// Serves the orders that come over `socket`, and returns the status to exit with.
int serve(Descriptor socket, ranks::Clock::duration timeout);

}  // namespace braid::tune
