// Which ranks of a communicator share a partition. Partitions may differ in size, and their ranks need not be adjacent.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tuner/shape.h"

namespace braid::collective {

class Partitions {
 public:
  // Ranks with equal keys share one.
  explicit Partitions(std::span<const uint64_t> keys);
  // Each run of `size` ranks is one.
  static Partitions inRuns(int ranks, int size);

  int ranks() const { return static_cast<int>(partitionOf_.size()); }
  // By their lowest ranks, each with its ranks in order.
  const std::vector<std::vector<int>>& all() const { return members_; }
  const std::vector<int>& around(int rank) const { return members_[partitionOf_[rank]]; }
  tuner::Layout layout() const;

 private:
  std::vector<std::vector<int>> members_;
  std::vector<int> partitionOf_;
};

}  // namespace braid::collective
