#include "collectives/schedule/precedence.h"

#include <algorithm>
#include <utility>

namespace braid::collective {

Precedence::Precedence(const Schedule& schedule, const Order& order)
    : steps_(schedule.steps),
      order_(order),
      chain_(steps_.size()),
      proofs_(steps_.size()),
      visitedIn_(steps_.size()),
      wanted_(steps_.size(), kNoStep) {
  std::vector<bool> continued(steps_.size());
  for (const StepId id : order.sequence) {
    const std::vector<StepId>& after = steps_[id].after;
    const bool continues = !after.empty() && !continued[after.front()];
    chain_[id] = continues ? chain_[after.front()] : id;
    if (continues) continued[after.front()] = true;
  }
}

StepId Precedence::search(StepId step, std::span<const StepId> earlier, bool throughOwnMessage) {
  ++search_;
  origin_ = step;
  floor_ = order_.position[step];
  for (const StepId id : earlier) {
    const Proof& proof = proofs_[chain_[id]];
    if (chain_[id] == chain_[step] || (proof.follower == chain_[step] && proof.position >= order_.position[id]))
      continue;
    StepId& wanted = wanted_[chain_[id]];
    if (wanted == kNoStep) ++missing_;
    if (wanted == kNoStep || order_.position[id] > order_.position[wanted]) wanted = id;
    floor_ = std::min(floor_, order_.position[id]);
  }

  frontier_.assign(1, step);
  for (size_t next = 0; missing_ > 0 && next < frontier_.size(); ++next) {
    const StepId id = frontier_[next];
    for (const StepId before : steps_[id].after) visit(before);
    if (steps_[id].action == Action::kReceive && (id != step || throughOwnMessage)) visit(order_.partner[id]);
  }

  StepId unordered = kNoStep;
  for (const StepId id : earlier) {
    if (wanted_[chain_[id]] != kNoStep) unordered = std::exchange(wanted_[chain_[id]], kNoStep);
  }
  missing_ = 0;
  return unordered;
}

void Precedence::visit(StepId id) {
  if (++visits_ > kMostVisits) {
    throw Error(Fault::kUsage,
                "proving that the schedule has no race takes over {} moves, which is Braid's limit; make its steps "
                "depend directly on those that they share chunks with",
                kMostVisits);
  }
  if (order_.position[id] < floor_ || visitedIn_[id] == search_) return;
  visitedIn_[id] = search_;
  frontier_.push_back(id);
  StepId& wanted = wanted_[chain_[id]];
  if (wanted != kNoStep && order_.position[wanted] <= order_.position[id]) {
    wanted = kNoStep;
    --missing_;
    proofs_[chain_[id]] = {chain_[origin_], order_.position[id]};
  }
}

}  // namespace braid::collective
