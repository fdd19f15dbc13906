// The S-curve: a collective's time across partitions, from four constants and the work that its algorithm does.
#pragma once

#include "tuner/profile.h"

namespace braid::tuner {

// What each constant is multiplied by, beside the one launch.
struct Work {
  // With no method, that of all-to-all's only algorithm, or else of the ring.
  static Work of(Op op, std::optional<Method> method, const Shape& shape, uint64_t bytes, uint64_t chunkBytes);

  double roundTrips;
  double chunks;
  double wireBytes;  // through one NIC, with headers
};

double microseconds(const Curve& curve, const Work& work);

}  // namespace braid::tuner
