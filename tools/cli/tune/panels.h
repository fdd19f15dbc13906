// Lays out measured tables beside a profile's predictions, for the plot.
#pragma once

#include <span>

#include "tuner/profile.h"

namespace braid::tune {

enum class Prediction {
  kCurve,  // for the profile's own tables, which the whole model would only repeat
  kModel,
};

// An SVG with a panel for each shape and collective, in the order of the tables.
std::string plotTables(std::span<const tuner::Table> tables, const tuner::Profile& profile, Prediction prediction);

}  // namespace braid::tune
