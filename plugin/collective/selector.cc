#include "collective/selector.h"

#include <algorithm>

#include "tuner/tuner.h"

namespace braid::collective {
namespace {

using tuner::Basis;

constexpr uint64_t kUsualPeerBytes = 1 << 20;  // stands for an uneven exchange of unknown size
constexpr double kOffloadMargin = 1.1;         // its threads take cores from the job, so a near tie is a loss

bool canRun(const Algorithm& algorithm, std::optional<uint64_t> bytes) { return bytes || algorithm.routine.straight; }

// NCCL's curve, which carries a table to other shapes and sizes, says nothing of another engine.
bool offloadWins(const tuner::Estimate& offload, const tuner::Estimate& nccl) {
  return std::max(offload.basis, nccl.basis) == Basis::kMeasured && offload.us * kOffloadMargin < nccl.us;
}

}  // namespace

Selector::Selector(const Policy& policy, Registry& registry)
    : shape_(tuner::Shape::of(registry.partitions().layout(), policy.tuning.partitionSize,
                              policy.tuning.profile.partitionSize)),
      hasProfile_(!policy.tuning.profileName.empty()) {
  if (!policy.forced.empty()) {
    const Algorithm* const algorithm = registry.find(policy.forced);
    const bool fits = algorithm != nullptr && algorithm->routine.collective == Collective::kAllToAll;
    forced_ = {fits ? algorithm : nullptr, fits || policy.forced == kNcclName
                                               ? "BRAID_ALLTOALL says so"
                                               : "the schedule of BRAID_ALLTOALL is for another number of ranks"};
  }

  const tuner::Profile& profile = policy.tuning.profile;
  candidates_.push_back({nullptr, tuner::Model::of(profile, shape_, tuner::Op::kAllToAll, std::nullopt)});
  const auto consider = [&](const Algorithm* algorithm) {
    if (algorithm == nullptr || algorithm->routine.collective != Collective::kAllToAll) return;
    if (std::ranges::count(candidates_, algorithm, &Candidate::algorithm) != 0) return;
    candidates_.push_back({algorithm, tuner::Model::ofSchedule(profile, shape_, algorithm->name)});
  };
  for (const Algorithm* algorithm : registry.contenders()) consider(algorithm);
  for (const tuner::Table& table : profile.tables) consider(registry.find(table.schedule));
  mayOffload_ = forced_ ? forced_->name() == kOffloadName : offloadWinsSomewhere(profile);
}

// Times are linear between a table's sizes, so only those need a look.
bool Selector::offloadWinsSomewhere(const tuner::Profile& profile) const {
  const std::optional<tuner::Model>& nccl = candidates_.front().model;
  for (const auto& [algorithm, model] : candidates_) {
    if (algorithm == nullptr || !algorithm->isOffloaded() || !model || !nccl) continue;
    for (const tuner::Table& table : profile.tables) {
      for (const tuner::Point& point : table.points) {
        if (offloadWins(model->estimate(point.bytes), nccl->estimate(point.bytes))) return true;
      }
    }
  }
  return false;
}

Selection Selector::select(std::optional<uint64_t> bytes) const {
  if (forced_) {
    if (forced_->algorithm == nullptr || canRun(*forced_->algorithm, bytes)) return *forced_;
    return {nullptr, "the schedule of BRAID_ALLTOALL needs to be given the largest count"};
  }
  for (const auto& [algorithm, model] : candidates_) {
    if (algorithm != nullptr && algorithm->digest && !model && bytes && algorithm->sizes.holds(*bytes)) {
      return {algorithm, "it was loaded for this size, and is not measured"};
    }
  }
  return selectFastest(bytes);
}

Selection Selector::selectFastest(std::optional<uint64_t> bytes) const {
  if (!hasProfile_) return {nullptr, "there is no profile; braid tune makes one"};
  Selection selection{nullptr, "the profile has no measurement of a schedule for this case"};
  const uint64_t size = bytes.value_or(kUsualPeerBytes * shape_.ranks);
  const std::optional<tuner::Model>& ncclModel = candidates_.front().model;
  if (!ncclModel) return selection;
  const tuner::Estimate nccl = ncclModel->estimate(size);

  double bestUs = nccl.us;
  for (const auto& [algorithm, model] : candidates_) {
    if (algorithm == nullptr || !model || !canRun(*algorithm, bytes) || !algorithm->sizes.holds(size)) continue;
    const tuner::Estimate estimate = model->estimate(size);
    const Basis basis = std::max(estimate.basis, nccl.basis);
    if (basis == Basis::kBorrowed) continue;
    const bool beatsNccl =
        algorithm->isOffloaded() ? bytes && offloadWins(estimate, nccl) : estimate.us * marginFor(basis) < nccl.us;
    if (beatsNccl && estimate.us < bestUs) {
      bestUs = estimate.us;
      selection = {algorithm, "the profile has it fastest"};
    } else if (selection.algorithm == nullptr) {
      selection.reason = "nothing is clearly faster";
    }
  }
  return selection;
}

}  // namespace braid::collective
