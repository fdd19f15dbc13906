// Chooses the algorithm of an all-to-all. It goes only by facts that are equal on all ranks of the communicator.
#pragma once

#include "collective/policy.h"
#include "tuner/model.h"

namespace braid::collective {

struct Selection {
  std::string_view name() const { return algorithm != nullptr ? algorithm->name : kNcclName; }

  const Algorithm* algorithm;  // null: NCCL's own
  std::string_view reason;
};

// It refers to its policy, and knows what the registry held when it was made.
class Selector {
 public:
  struct Candidate {
    const Algorithm* algorithm;  // null: NCCL's own
    std::optional<tuner::Model> model;
  };

  Selector(const Policy& policy, Registry& registry);

  // `bytes` are those of a rank's whole buffer, and unknown in an uneven exchange. It allocates nothing.
  Selection select(std::optional<uint64_t> bytes) const;

  // False if no size could make it choose the offload engine.
  bool mayOffload() const { return mayOffload_; }

  const tuner::Shape& shape() const { return shape_; }
  // NCCL's own comes first.
  const std::vector<Candidate>& candidates() const { return candidates_; }

 private:
  Selection selectFastest(std::optional<uint64_t> bytes) const;
  bool offloadWinsSomewhere(const tuner::Profile& profile) const;

  tuner::Shape shape_;
  bool hasProfile_;
  bool mayOffload_ = false;
  std::optional<Selection> forced_;
  std::vector<Candidate> candidates_;
};

}  // namespace braid::collective
