#include "tuner/tuner.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace braid::tuner {
namespace {

// The knots lie at 4, 5, 6, 7, 8, 10, 12, 14, 16, 20 ... bytes, up to a terabyte.
constexpr int kKnotsInOctave = 4;
constexpr int kKnots = 38 * kKnotsInOctave + 1;

constexpr uint64_t bytesAt(int knot) {
  return static_cast<uint64_t>(kKnotsInOctave + knot % kKnotsInOctave) << (knot / kKnotsInOctave);
}

// Between two knots.
struct Place {
  explicit Place(uint64_t bytes) {
    bytes = std::clamp(bytes, bytesAt(0), bytesAt(kKnots - 1) - 1);
    const int octave = static_cast<int>(std::bit_width(bytes / kKnotsInOctave)) - 1;
    knot = (octave - 1) * kKnotsInOctave + static_cast<int>(bytes >> octave);
    share = static_cast<float>(bytes - bytesAt(knot)) / static_cast<float>(uint64_t{1} << octave);
  }

  int knot;
  float share;  // of the way to the next
};

// NCCL rules a method out for its precision by multiplying its cost by 1024, as it does long rings of 8-bit floats.
constexpr float kShunned = 100;
constexpr float kNever = std::numeric_limits<float>::infinity();

constexpr std::string_view kNothingAlike = "the profile has nothing on such a communicator";
constexpr std::string_view kOnlyConstants = "the profile has not measured any algorithm";
constexpr std::string_view kTooFar = "the profile was measured on narrower partitions or far larger sizes";

Verdict leftToNccl(std::string_view why) { return {.whyNone = why}; }

}  // namespace

double marginFor(Basis basis) {
  if (basis == Basis::kMeasured) return 1.03;
  return basis == Basis::kInterpolated ? 1.08 : 1.25;
}

Tuner::Tuner(const Tuning& tuning, const Layout& layout)
    : shape_(Shape::of(layout, tuning.partitionSize, tuning.profile.partitionSize)) {
  for (const Rule& rule : tuning.rules) {
    const bool fits =
        rule.nodes.value_or(layout.domains) == layout.domains && rule.ranks.value_or(layout.ranks) == layout.ranks;
    if (fits) charts_.at(static_cast<size_t>(rule.op)).rules.push_back(rule);
  }
  for (int op = 0; op < kTunedOps; ++op) draw(charts_[op], tuning, static_cast<Op>(op));
}

void Tuner::draw(Chart& chart, const Tuning& tuning, Op op) const {
  if (shape_.ranks == 1) {
    chart.whyNoMethods = "one rank has nothing to choose";
    return;
  }
  chart.whyNoMethods = tuning.profileName.empty() ? "no profile is set; `braid tune` makes one" : kNothingAlike;
  std::vector<Model> models;
  for (int index = 0; index < kMethods; ++index) {
    const std::optional<Model> model = Model::of(tuning.profile, shape_, op, Method::at(index));
    if (!model) continue;
    if (model->estimate(bytesAt(kKnots - 1)).basis != Basis::kBorrowed) {
      chart.methods.push_back(Method::at(index));
      models.push_back(*model);
    } else if (chart.whyNoMethods != kTooFar) {
      chart.whyNoMethods = model->curve() != nullptr && !model->curve()->method ? kOnlyConstants : kTooFar;
    }
  }
  chart.knots.reserve(kKnots * models.size());
  for (int knot = 0; knot < kKnots; ++knot) {
    for (const Model& model : models) {
      const Estimate estimate = model.estimate(bytesAt(knot));
      chart.knots.push_back({static_cast<float>(estimate.us), static_cast<uint8_t>(estimate.channels), estimate.basis});
    }
  }
}

const Rule* Tuner::ruleFor(const Call& call, const Offer& offer) const noexcept {
  for (const Rule& rule : charts_[static_cast<size_t>(call.op)].rules) {
    if (rule.leastBytes <= call.bytes && call.bytes <= rule.mostBytes && offer.has(rule.choice.method) &&
        rule.pipelined.value_or(call.pipelined) == call.pipelined &&
        (!rule.registered || rule.registered == call.registered)) {
      return &rule;
    }
  }
  return nullptr;
}

Verdict Tuner::judge(const Call& call, const Offer& offer) const noexcept {
  if (call.op == Op::kAllToAll) return leftToNccl("NCCL has one all-to-all, and never asks a tuner about it");
  if (const Rule* rule = ruleFor(call, offer)) return {rule->choice, rule};
  const Chart& chart = charts_[static_cast<size_t>(call.op)];
  if (chart.methods.empty()) return leftToNccl(chart.whyNoMethods);
  if (call.pipelined > 1) return leftToNccl("a profile times collectives one by one, not many in a group");

  const Place place(call.bytes);
  const size_t count = chart.methods.size();
  const Knot* const below = &chart.knots[place.knot * count];
  const Knot* const above = below + count;
  const auto usOf = [&](size_t i) { return below[i].us + place.share * (above[i].us - below[i].us); };
  const float shunned = offer.favourite ? kShunned * offer.us[offer.favourite->index()] : kNever;

  size_t best = count;
  size_t usual = count;
  float bestUs = kNever;
  for (size_t i = 0; i < count; ++i) {
    const Method method = chart.methods[i];
    if (!offer.has(method) || offer.us[method.index()] > shunned) continue;
    if (method == offer.favourite) usual = i;
    best = usOf(i) < bestUs ? i : best;
    bestUs = std::min(bestUs, usOf(i));
  }
  if (best == count || (offer.favourite && usual == count)) return leftToNccl("there is no evidence against it");

  const Knot* const nearer = &chart.knots[(place.knot + (place.share < 0.5F ? 0 : 1)) * count];
  const Basis basis = std::max(nearer[best].basis, nearer[usual != count ? usual : best].basis);
  if (basis == Basis::kBorrowed) return leftToNccl(kTooFar);
  const bool stays = usual != count && usOf(usual) <= bestUs * marginFor(basis);
  const size_t chosen = stays ? usual : best;
  if (stays && nearer[chosen].channels == 0) return leftToNccl("nothing is clearly faster");
  return {Choice{chart.methods[chosen], nearer[chosen].channels}};
}

}  // namespace braid::tuner
