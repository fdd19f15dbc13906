#include "collectives/schedule/selector.h"

#include <algorithm>

#include "collectives/offload/message.h"
#include "tuner/tuner.h"

namespace braid::collective {
namespace {

using tuner::Basis;

constexpr std::string_view kForced = "BRAID_ALLTOALL says so";
constexpr std::string_view kFastest = "the profile has it fastest";
constexpr std::string_view kNoProfile = "there is no profile; braid tune makes one";
constexpr std::string_view kNotFaster = "nothing is clearly faster";

// NCCL's curve, which carries a table to other shapes, says nothing of another engine.
bool beatsNccl(const tuner::Model& model, bool isOffloaded, const tuner::Model& ncclModel, uint64_t bytes) {
  constexpr double kOffloadMargin = 1.1;  // its threads take cores from the job, so a near tie is a loss
  const tuner::Estimate estimate = model.estimate(bytes);
  const tuner::Estimate nccl = ncclModel.estimate(bytes);
  const Basis basis = std::max(estimate.basis, nccl.basis);
  if (!model.covers(bytes) || basis == Basis::kBorrowed || (isOffloaded && basis != Basis::kMeasured)) return false;
  return estimate.us * (isOffloaded ? kOffloadMargin : marginFor(basis)) < nccl.us;
}

}  // namespace

Decision MessageChoice::describe(uint64_t bytes) const {
  if (offloads(bytes)) return {kOffloadName, reason};
  return {kNcclName, offloaded ? "the offload engine has not won at this size" : reason};
}

// Only eager messages, since only their sends can go before NCCL's part of a group without the risk of a deadlock.
MessageChoice chooseForMessages(const Policy& policy, const tuner::Shape& shape) {
  constexpr uint64_t kOneElement = 4;  // the least that can be measured, which stands for anything smaller
  if (shape.ranks == 1) return {std::nullopt, "the rank has no peer"};
  if (policy.forced == kOffloadName) return {SizeRange{}, kForced};
  if (policy.forced == kNcclName) return {std::nullopt, kForced};
  if (!policy.forced.empty()) return {std::nullopt, "the schedule of BRAID_ALLTOALL is only for the C API's calls"};
  if (policy.tuning.profileName.empty()) return {std::nullopt, kNoProfile};

  const tuner::Profile& profile = policy.tuning.profile;
  const auto nccl = tuner::Model::of(profile, shape, tuner::Op::kAllToAll, std::nullopt);
  const auto engine = tuner::Model::ofSchedule(profile, shape, kOffloadName);
  std::optional<SizeRange> range;
  for (const tuner::Table& table : profile.tables) {
    if (table.shape != shape || table.schedule != kOffloadName || !nccl || !engine) continue;
    for (const tuner::Point& point : table.points) {
      const uint64_t each = point.bytes / shape.ranks;
      if (each <= offload::kMostEagerBytes && beatsNccl(*engine, true, *nccl, point.bytes)) {
        range = {range ? range->least : each <= kOneElement ? 0 : each, each};
      } else if (range) {
        break;
      }
    }
  }
  return {range, range ? kFastest : kNotFaster};
}

MessageChoice bestCaseForMessages(const Policy& policy, int ranks) {
  MessageChoice best = chooseForMessages(policy, {tuner::Span::kInside, 1, ranks});
  for (const tuner::Table& table : policy.tuning.profile.tables) {
    if (!best.offloaded && table.shape.ranks == ranks) best = chooseForMessages(policy, table.shape);
  }
  return best;
}

Selector::Selector(const Policy& policy, AlgorithmRegistry& registry)
    : shape_(policy.shapeOf(registry.partitions())), hasProfile_(!policy.tuning.profileName.empty()) {
  if (!policy.forced.empty()) {
    const CollectiveAlgorithm* const algorithm = registry.find(policy.forced);
    const bool fits = algorithm != nullptr && algorithm->plan.collective == Collective::kAllToAll;
    forced_ = {fits ? algorithm : nullptr, fits || policy.forced == kNcclName
                                               ? kForced
                                               : "the schedule of BRAID_ALLTOALL is for another number of ranks"};
  }

  const tuner::Profile& profile = policy.tuning.profile;
  candidates_.push_back({nullptr, tuner::Model::of(profile, shape_, tuner::Op::kAllToAll, std::nullopt)});
  const auto consider = [&](const CollectiveAlgorithm* algorithm) {
    if (algorithm == nullptr || algorithm->plan.collective != Collective::kAllToAll) return;
    if (std::ranges::count(candidates_, algorithm, &Candidate::algorithm) != 0) return;
    candidates_.push_back({algorithm, tuner::Model::ofSchedule(profile, shape_, algorithm->name)});
  };
  for (const CollectiveAlgorithm* algorithm : registry.contenders()) consider(algorithm);
  for (const tuner::Table& table : profile.tables) consider(registry.find(table.schedule));
  if (registry.find(kOffloadName) != nullptr) messages_ = chooseForMessages(policy, shape_);
  findWhatMayWin(profile);
}

// Times are linear between a table's sizes, so only those need a look.
void Selector::findWhatMayWin(const tuner::Profile& profile) {
  const auto note = [&](const CollectiveAlgorithm* algorithm) {
    if (algorithm != nullptr) (algorithm->isOffloaded() ? mayOffload_ : mayRunSchedule_) = true;
  };
  if (forced_) return note(forced_->algorithm);
  const std::optional<tuner::Model>& nccl = candidates_.front().model;
  for (const auto& [algorithm, model] : std::span(candidates_).subspan(1)) {
    if (algorithm->digest && !model) note(algorithm);
    for (const tuner::Table& table : profile.tables) {
      if (table.op != tuner::Op::kAllToAll || !model || !nccl) continue;
      for (const tuner::Point& point : table.points) {
        if (beatsNccl(*model, algorithm->isOffloaded(), *nccl, point.bytes)) note(algorithm);
      }
    }
  }
}

AlgorithmChoice Selector::select(std::optional<uint64_t> bytes) const {
  if (forced_) {
    if (forced_->algorithm == nullptr || bytes || forced_->algorithm->plan.straight) return *forced_;
    return {nullptr, "the schedule of BRAID_ALLTOALL needs to be given the largest count"};
  }
  if (!bytes) return {nullptr, "its size is unknown, so each block takes its own way"};
  for (const auto& [algorithm, model] : candidates_) {
    if (algorithm != nullptr && algorithm->digest && !model && algorithm->sizes.holds(*bytes)) {
      return {algorithm, "it was loaded for this size, and is not measured"};
    }
  }
  return selectFastest(*bytes);
}

AlgorithmChoice Selector::selectFastest(uint64_t bytes) const {
  if (!hasProfile_) return {nullptr, kNoProfile};
  AlgorithmChoice selection{nullptr, "the profile has no measurement of a schedule for this case"};
  const std::optional<tuner::Model>& nccl = candidates_.front().model;
  if (!nccl) return selection;

  double bestUs = nccl->estimate(bytes).us;
  for (const auto& [algorithm, model] : std::span(candidates_).subspan(1)) {
    if (!model || !model->covers(bytes) || !algorithm->sizes.holds(bytes)) continue;
    const double us = model->estimate(bytes).us;
    if (us < bestUs && beatsNccl(*model, algorithm->isOffloaded(), *nccl, bytes)) {
      bestUs = us;
      selection = {algorithm, kFastest};
    } else if (selection.algorithm == nullptr) {
      selection.reason = kNotFaster;
    }
  }
  return selection;
}

}  // namespace braid::collective
