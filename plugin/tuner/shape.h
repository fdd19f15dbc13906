// How a communicator lies on the cluster's partitions.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace braid::tuner {

// All that NCCL says of a communicator. A domain is a host, or the hosts that NVLink joins.
struct Layout {
  // Before ncclTuner v5, NCCL gives only the two counts.
  static Layout even(int ranks, int domains);

  int ranks;
  int domains;
  int fewest;  // ranks in a domain
  int most;
};

enum class Span : uint8_t {
  kInside,  // one partition
  kWhole,   // several, with every GPU of each
  kParts,   // several, with some GPUs of each
};

// "inside", "whole" or "parts".
std::string_view nameOf(Span span);

struct Shape {
  // `setSize` is the user's word that each run of so many ranks is a partition, whatever NCCL's domains are.
  // Otherwise the domains are the partitions, and `usualSize`, from a profile, shows whether they are full.
  static Shape of(const Layout& layout, std::optional<int> setSize, int usualSize);

  // The ranks in a partition, on average.
  int width() const { return ranks / partitions; }
  // "144 ranks across 2 whole partitions"
  std::string describe() const;

  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr)

  Span span;
  int partitions;
  int ranks;
};

}  // namespace braid::tuner
