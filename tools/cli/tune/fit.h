// Fits S-curves to measured tables.
#pragma once

#include <span>

#include "tuner/profile.h"

namespace braid::tune {

// One for each class, collective and method that has a table across partitions. It has the least squared relative
// error of any whose constants are not negative.
std::vector<tuner::Curve> fitCurves(std::span<const tuner::Table> tables);

// To four digits, which is more than any measurement here has, and keeps a profile easy to read.
double rounded(double value);

}  // namespace braid::tune
