// The one Tuning of a process, which the net, tuner and env plugins share. It is read on first use, and never
// destroyed: NCCL's threads may still be using it while the process exits.
#pragma once

#include "tuner/tuning.h"

namespace braid::nccl {

// Throws the same error every time if a setting or a file is bad.
const tuner::Tuning& processTuning();

// From now on, NCCL gets the profile's variables where the user has set none. Throws if the profile cannot be read.
void supplyProfileVariables();

// Null unless the profile has the variable, and its variables are supplied.
const char* suppliedVariable(std::string_view name) noexcept;

// What the engine logs, and what it compares with each peer's. A bad setting or file makes both say "unreadable".
std::string describeProcessTuning();
std::string digestOfProcessTuning();

}  // namespace braid::nccl
