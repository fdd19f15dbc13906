#include "tuner/curve.h"

#include <algorithm>
#include <bit>

namespace braid::tuner {
namespace {

constexpr double kHeaders = 1.025;

struct Pattern {
  double roundTrips;
  double messages;  // that each NIC sends one after another
  uint64_t bytes;   // of each
};

// A partition has a NIC for each of its ranks, and they share its traffic.
Pattern patternOf(Op op, Algorithm algorithm, const Shape& shape, uint64_t bytes) {
  const double others = shape.partitions - 1;
  const double nics = static_cast<double>(shape.ranks) / shape.partitions;
  const double depth = std::bit_width(static_cast<unsigned>(shape.partitions - 1));
  const double passes = op == Op::kAllReduce ? 2 : 1;
  const auto shared = [&](double share) { return static_cast<uint64_t>(static_cast<double>(bytes) * share / nics); };

  if (op == Op::kAllToAll) return {nics * others, nics * others, bytes / std::max(shape.ranks - 1, 1)};
  if (op == Op::kBroadcast || op == Op::kReduce) return {others, 1, shared(1)};
  switch (algorithm) {
    case Algorithm::kRing: {
      const double hops = passes * (shape.ranks - 1) / nics;
      return {hops, hops, bytes / shape.ranks};
    }
    case Algorithm::kTree:
    case Algorithm::kNvlsTree:
      // Two trees take half each. From four partitions, some partition has a parent and two children in one.
      return {2 * depth, 1, shared(std::min(shape.partitions, 4) / 2.0)};
    case Algorithm::kPat:
      return {depth, 1, shared(others / shape.partitions)};
    default:  // the switch does the rest
      return {1, 1, shared(1)};
  }
}

}  // namespace

Work Work::of(Op op, std::optional<Method> method, const Shape& shape, uint64_t bytes, uint64_t chunkBytes) {
  const Pattern pattern = patternOf(op, method ? method->algorithm : Algorithm::kRing, shape, bytes);
  const uint64_t chunksEach = (std::max<uint64_t>(pattern.bytes, 1) - 1) / chunkBytes + 1;
  return {pattern.roundTrips, pattern.messages * static_cast<double>(chunksEach),
          pattern.messages * kHeaders * static_cast<double>(pattern.bytes)};
}

double microseconds(const Curve& curve, const Work& work) {
  return curve.launchUs + work.roundTrips * curve.roundTripUs + work.chunks * curve.chunkUs +
         work.wireBytes / (curve.gigabytesPerSecond * 1e3);
}

}  // namespace braid::tuner
