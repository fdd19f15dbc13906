// The scenarios of braid-fabric, which docs/contributing/fabric.md describes.
#pragma once

#include "trial.h"

namespace braid::fabric {

using Scenario = std::function<void(Trial&)>;

// By name, in the order in which they run by default.
const std::vector<std::pair<std::string, Scenario>>& scenarios();

}  // namespace braid::fabric
