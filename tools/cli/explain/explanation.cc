#include "cli/explain/explanation.h"

#include <algorithm>

#include "common/error.h"
#include "tuner/profile_file.h"

namespace braid::explain {
namespace {

using tuner::Algorithm;
using tuner::Basis;
using tuner::Method;
using tuner::Op;

constexpr const char* kStandIn = "h100";  // gives the prices when there is no profile

tuner::Layout layoutOf(const ExplainQuery& query, int partitionSize) {
  const int ranks = query.ranks;
  if (query.nodes > ranks) throw Error(Fault::kUsage, "--nodes is more than --ranks; each node needs a rank");
  if (query.nodes) return tuner::Layout::even(ranks, *query.nodes);
  return {ranks, (ranks - 1) / partitionSize + 1, (ranks - 1) % partitionSize + 1, std::min(ranks, partitionSize)};
}

// One that needs no help from a switch. NCCL has PAT only for one rank in each partition.
bool isCommon(Method method, Op op, const tuner::Shape& shape) {
  return exists(op, method) && method.takesChannels() && (method.algorithm != Algorithm::kPat || shape.width() == 1);
}

std::vector<PricedMethod> candidatesOf(const tuner::Profile& profile, const tuner::Shape& shape, Op op,
                                       uint64_t bytes) {
  std::vector<PricedMethod> specific;
  std::vector<PricedMethod> general;
  for (int index = 0; index < (op == Op::kAllToAll ? 1 : tuner::kMethods); ++index) {
    const auto method = op == Op::kAllToAll ? std::nullopt : std::optional(Method::at(index));
    const auto model = tuner::Model::of(profile, shape, op, method);
    if (!model) continue;
    PricedMethod candidate{method ? nameOf(*method) : "direct", method, model->estimate(bytes)};
    if (const tuner::Curve* curve = model->curve()) {
      candidate.curve = *curve;
      candidate.work = tuner::Work::of(op, method, shape, bytes, curve->chunkBytes);
    }
    const bool constantsOnly =
        candidate.estimate.basis == Basis::kBorrowed && candidate.curve && !candidate.curve->method;
    if (!method || !constantsOnly) {
      specific.push_back(candidate);
    } else if (method->protocol == tuner::Protocol::kSimple && isCommon(*method, op, shape)) {
      candidate.name = nameOf(method->algorithm);
      candidate.method.reset();
      general.push_back(candidate);
    }
  }
  std::vector<PricedMethod> candidates = specific.empty() ? general : specific;
  std::ranges::stable_sort(candidates, {}, [](const PricedMethod& candidate) { return candidate.estimate.us; });
  return candidates;
}

}  // namespace

Explanation explain(const tuner::Tuning& tuning, const ExplainQuery& query) {
  const bool hasProfile = !tuning.profileName.empty();
  const tuner::Profile profile = hasProfile ? tuning.profile : tuner::loadProfile(kStandIn);
  const tuner::Layout layout = layoutOf(query, tuning.partitionSize.value_or(profile.partitionSize));
  const tuner::Tuner tuner(tuning, layout);
  Explanation explanation{.query = query,
                          .tuning = tuning.describe(),
                          .pricedWith = hasProfile ? tuning.profileName : kStandIn,
                          .source = profile.source,
                          .measured = profile.measured,
                          .layout = layout,
                          .shape = tuner.shape(),
                          .candidates = candidatesOf(profile, tuner.shape(), query.op, query.bytes)};

  // Only a running NCCL knows what it offers and prefers.
  tuner::Offer offer;
  for (int index = 0; index < tuner::kMethods; ++index) {
    if (exists(query.op, Method::at(index))) offer.us[index] = 0;
  }
  const tuner::Verdict verdict = tuner.judge({query.op, query.bytes, 1, false}, offer);
  explanation.winner = verdict.choice;
  if (!verdict.choice) {
    explanation.reason = verdict.whyNone;
  } else if (verdict.rule != nullptr) {
    explanation.reason = text("by line {} of {}, if NCCL offers it", verdict.rule->line, tuning.rulesPath);
  } else {
    const double margin = marginFor(explanation.candidates.front().estimate.basis);
    explanation.reason =
        text("if NCCL offers it, and would itself pick one that is over {:.0f}% slower", 100 * (margin - 1));
  }
  if (verdict.choice &&
      safeChannels(query.op, *verdict.choice, /*groupsBroadcasts=*/true) != verdict.choice->channels) {
    explanation.winner->channels = 0;
    explanation.reason += text("; its count of {} channels is not passed on{}", verdict.choice->channels,
                               verdict.choice->method.takesChannels() ? " to NCCL 2.28 or later" : "");
  }
  return explanation;
}

}  // namespace braid::explain
