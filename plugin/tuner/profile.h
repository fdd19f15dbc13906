// What is known of a cluster's collectives: measured tables, and the curves that extend them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tuner/choice.h"
#include "tuner/shape.h"

namespace braid::tuner {

// The NCCL variables that steer all-to-all. A profile may set no others, since some of those load code.
inline constexpr std::array<std::string_view, 6> kProfileVariables{
    "NCCL_P2P_NET_CHUNKSIZE", "NCCL_NCHANNELS_PER_NET_PEER", "NCCL_MIN_P2P_NCHANNELS",
    "NCCL_MAX_P2P_NCHANNELS", "NCCL_P2P_LL_THRESHOLD",       "NCCL_ALLOC_P2P_NET_LL_BUFFERS"};

// The constants of an S-curve, for communicators that cross partitions.
struct Curve {
  bool operator==(const Curve&) const = default;

  std::optional<Span> span;      // unset: both kWhole and kParts
  std::optional<Op> op;          // unset: every one
  std::optional<Method> method;  // unset: it gives a price, but no choice
  double launchUs = 0;
  double roundTripUs = 0;
  double chunkUs = 0;  // to prepare one chunk
  uint64_t chunkBytes = uint64_t{4} << 20;
  double gigabytesPerSecond = 1;
};

struct Point {
  bool operator==(const Point&) const = default;

  uint64_t bytes;
  double us;
  int channels = 0;  // the best count at this size; 0 is NCCL's own
};

// One method's measured times on one shape.
struct Table {
  bool operator==(const Table&) const = default;

  Shape shape;
  Op op;
  std::optional<Method> method;  // unset for all-to-all, and only for it
  std::vector<Point> points;     // at least one, by rising size
  std::string schedule;          // for all-to-all: the collective library's algorithm; empty for NCCL's own
};

struct Profile {
  bool operator==(const Profile&) const = default;

  std::string source;    // where the numbers come from, for people
  bool measured = true;  // by Braid, and not taken from a publication
  int partitionSize = 1;
  std::map<std::string, std::string, std::less<>> variables;  // of kProfileVariables; the values are whole numbers
  std::vector<Curve> curves;
  std::vector<Table> tables;
};

}  // namespace braid::tuner
