// Chooses the algorithm of an all-to-all, or the way of one message. It goes only by facts that are equal on all the
// ranks concerned, and only among sizes that the profile has measured.
#pragma once

#include "collectives/schedule/policy.h"
#include "tuner/model.h"

namespace braid::collective {

struct Decision {
  std::string_view name;
  std::string_view reason;
};

// Which sends and receives go by the offload engine. The others stay NCCL's.
struct MessageChoice {
  bool offloads(uint64_t bytes) const { return offloaded && offloaded->holds(bytes); }
  Decision describe(uint64_t bytes) const;

  std::optional<SizeRange> offloaded;
  std::string_view reason;
};

MessageChoice chooseForMessages(const Policy& policy, const tuner::Shape& shape);
// Before the ranks know how they lie on the partitions: if this offloads nothing, neither does any shape.
MessageChoice bestCaseForMessages(const Policy& policy, int ranks);

struct AlgorithmChoice {
  std::string_view name() const { return algorithm != nullptr ? algorithm->name : kNcclName; }

  const CollectiveAlgorithm* algorithm;  // null: NCCL's own
  std::string_view reason;
};

// It refers to its policy, and knows what the registry held when it was made.
class Selector {
 public:
  struct Candidate {
    const CollectiveAlgorithm* algorithm;  // null: NCCL's own
    std::optional<tuner::Model> model;
  };

  Selector(const Policy& policy, AlgorithmRegistry& registry);

  // `bytes` are those of a rank's whole buffer, and unknown in an uneven exchange. It allocates nothing.
  AlgorithmChoice select(std::optional<uint64_t> bytes) const;
  // For an uneven exchange of unknown size, if `select` has no algorithm.
  const MessageChoice& messages() const { return messages_; }

  // False if no size could make it choose the offload engine, or any other algorithm of Braid's.
  bool mayOffload() const { return mayOffload_; }
  bool mayRunSchedule() const { return mayRunSchedule_; }

  const tuner::Shape& shape() const { return shape_; }
  // NCCL's own comes first.
  const std::vector<Candidate>& candidates() const { return candidates_; }

 private:
  AlgorithmChoice selectFastest(uint64_t bytes) const;
  void findWhatMayWin(const tuner::Profile& profile);

  tuner::Shape shape_;
  bool hasProfile_;
  bool mayOffload_ = false;
  bool mayRunSchedule_ = false;
  std::optional<AlgorithmChoice> forced_;
  std::vector<Candidate> candidates_;
  MessageChoice messages_;
};

}  // namespace braid::collective
