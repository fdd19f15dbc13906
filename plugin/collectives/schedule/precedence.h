// Tells whether one step comes before another in every run, through dependencies and messages.
//
// A full closure would take the square of the steps. So the steps are cut into chains, in which each follows the last,
// and a search walks backwards only until it meets the chain that it wants.
#pragma once

#include <span>

#include "collectives/schedule/order.h"

namespace braid::collective {

class Precedence {
 public:
  static constexpr uint64_t kMostVisits = 500'000'000;

  Precedence(const Schedule& schedule, const Order& order);

  // Ask in the order's sequence, and for one step in this order. A receive begins when its dependencies are met, and
  // touches its chunks only once its message has been sent.
  bool beginsAfter(StepId step, StepId earlier) { return search(step, {&earlier, 1}, false) == kNoStep; }
  // One of `earlier` that need not come before `step` touches its chunks, or kNoStep.
  StepId findUnordered(StepId step, std::span<const StepId> earlier) { return search(step, earlier, true); }

 private:
  // The steps of a chain up to `position` come before all further steps of the chain `follower`.
  struct Proof {
    StepId follower = kNoStep;
    uint32_t position = 0;
  };

  StepId search(StepId step, std::span<const StepId> earlier, bool throughOwnMessage);
  void visit(StepId id);

  const std::vector<Step>& steps_;
  const Order& order_;
  std::vector<StepId> chain_;  // by step: its chain's first step
  std::vector<Proof> proofs_;  // by chain: what the last search to reach it found
  uint64_t visits_ = 0;

  // The search under way.
  uint32_t search_ = 0;
  StepId origin_ = kNoStep;
  std::vector<uint32_t> visitedIn_;  // by step
  std::vector<StepId> wanted_;       // by chain: the last of its steps that is still to be reached
  std::vector<StepId> frontier_;
  uint32_t floor_ = 0;  // no position below it can help
  size_t missing_ = 0;
};

}  // namespace braid::collective
