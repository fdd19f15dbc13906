// All that one rank of a communicator can run: the built-in algorithms and the loaded schedules, under their names.
#pragma once

#include <deque>

#include "collectives/schedule/builtin.h"

namespace braid::collective {

inline constexpr std::string_view kOffloadName = "offload";

struct CollectiveAlgorithm {
  bool isOffloaded() const { return name == kOffloadName; }

  std::string name;
  ExecutionPlan plan;
  std::optional<uint64_t> digest;  // of a loaded schedule
  SizeRange sizes;
};

// Its algorithms never move.
class AlgorithmRegistry {
 public:
  AlgorithmRegistry(Partitions partitions, int rank) : partitions_(std::move(partitions)), rank_(rank) {}

  // Checks a schedule, naming `file` in errors, and works out this rank's part.
  CollectiveAlgorithm prepare(const Schedule& schedule, std::string_view file) const;
  // If another has its name, it gets "#2" or a higher number after it.
  const CollectiveAlgorithm& add(CollectiveAlgorithm algorithm);
  // For the same ranks, once it is known where they are.
  void repartition(Partitions partitions);
  // For a communicator on which that engine cannot run.
  void forgoOffload() { offloads_ = false; }
  // Null if there is none.
  const CollectiveAlgorithm* find(std::string_view name);

  bool holds(const CollectiveAlgorithm* algorithm) const;
  const Partitions& partitions() const { return partitions_; }
  // In the order of loading.
  std::vector<const CollectiveAlgorithm*> loadedAllToAlls() const;
  // The all-to-alls that are worth measuring against NCCL's.
  std::vector<const CollectiveAlgorithm*> contenders();

 private:
  const CollectiveAlgorithm* findKnown(std::string_view name) const;

  Partitions partitions_;
  int rank_;
  bool offloads_ = true;
  std::deque<CollectiveAlgorithm> algorithms_;
};

// A file's own name for its schedule, made fit for logs, settings and profiles.
std::string plainNameOf(const Schedule& schedule);

}  // namespace braid::collective
