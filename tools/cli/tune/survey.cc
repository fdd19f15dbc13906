#include "cli/tune/survey.h"

#include <algorithm>
#include <bit>
#include <set>

#include "cli/measure/sampling.h"
#include "common/text.h"

namespace braid::tune {
namespace {

using tuner::Method;
using tuner::Op;
using tuner::Shape;
using tuner::Table;

// A method that is this slow, and this far behind, is bound by its bandwidth and will not catch up.
constexpr double kCostlyUs = 20'000;
constexpr double kHopeless = 2.5;
// A connection's first few hundred messages are slower, which would count most against whatever uses most connections.
constexpr int kWarmUpExchanges = 1000;
// Algorithms with different rounds settle into their pace differently, which a short sample would mostly show.
constexpr int kStretchForSchedules = 5;

// `most`, and then the powers of two below it, down to `least`.
std::vector<int> halvings(int most, int least) {
  std::vector<int> counts;
  for (int count = most; count >= least; count = static_cast<int>(std::bit_floor(count - 1U))) counts.push_back(count);
  return counts;
}

constexpr double kWorthwhile = 1.03;

struct TunableVariable {
  std::string_view name;
  std::vector<int> values;
};

// NCCL caps the chunk at an eighth of its buffer, which is 512 KiB by default.
const std::array<TunableVariable, 2> kTunables{
    {{"NCCL_P2P_NET_CHUNKSIZE", {64 << 10, 256 << 10, 512 << 10}}, {"NCCL_NCHANNELS_PER_NET_PEER", {1, 2, 4, 8}}}};

// Every second one of the largest. Small exchanges fit in one chunk whatever its size.
std::vector<uint64_t> tellingSizes(const TuneOptions& options) {
  constexpr size_t kMost = 6;
  const std::vector<uint64_t> all = options.sizes();
  std::vector<uint64_t> sizes;
  for (size_t i = 0; i < all.size() && sizes.size() < kMost; i += 2) sizes.push_back(all[all.size() - 1 - i]);
  std::ranges::reverse(sizes);
  return sizes;
}

std::string describe(const measure::Variables& variables) {
  std::string list;
  for (const auto& [name, value] : variables) appendItem(list, text("{}={}", name, value), " ");
  return list.empty() ? "NCCL's defaults" : list;
}

}  // namespace

std::vector<Table> surveyAllToAll(measure::TimingTestbed& testbed, const Shape& shape,
                                  std::span<const std::string> schedules, const TuneOptions& options) {
  std::vector<Table> tables{{shape, Op::kAllToAll}};
  for (const std::string& schedule : schedules) tables.push_back({shape, Op::kAllToAll, {}, {}, schedule});
  if (!schedules.empty()) testbed.time({Op::kAllToAll, 0, {}, kWarmUpExchanges});
  std::vector<uint64_t> sizes = options.sizes();
  // The selector keeps to measured sizes, and an uneven exchange has blocks down to none. So start at one element each.
  const uint64_t least = sizeof(float) * shape.ranks;
  if (!schedules.empty() && least < sizes.front() && sizes.front() <= TuneOptions().minBytes) {
    sizes.insert(sizes.begin(), least);
  }
  for (const uint64_t bytes : sizes) {
    std::vector<measure::TrialSamples> trials;
    trials.reserve(tables.size());
    for (const Table& table : tables) {
      trials.emplace_back(testbed, measure::TimedTrial{Op::kAllToAll, bytes, {}, 1, table.schedule},
                          schedules.empty() ? 1 : kStretchForSchedules);
    }
    for (int round = 1; round < options.rounds; ++round) std::ranges::for_each(trials, &measure::TrialSamples::runOnce);
    for (size_t i = 0; i < tables.size(); ++i) tables[i].points.push_back({bytes, trials[i].us()});
  }
  return tables;
}

std::vector<Table> surveyOp(measure::TimingTestbed& testbed, const Shape& shape, Op op, const TuneOptions& options) {
  if (op == Op::kAllToAll) return surveyAllToAll(testbed, shape, {}, options);

  std::map<Method, std::vector<tuner::Point>> points;
  std::set<Method> retired;
  for (const uint64_t bytes : options.sizes()) {
    const tuner::Offer offer = testbed.offer(op, bytes);
    std::vector<Method> methods;
    for (int index = 0; index < tuner::kMethods; ++index) {
      const Method method = Method::at(index);
      if (offer.has(method) && (!retired.contains(method) || method == offer.favourite)) methods.push_back(method);
    }
    if (methods.empty()) continue;  // NCCL ran it without asking its tuner
    const std::vector<measure::MethodTime> results = measure::timeMethods(testbed, op, bytes, methods, options.rounds);
    const double fastest = std::ranges::min(results, {}, &measure::MethodTime::us).us;
    for (const measure::MethodTime& result : results) {
      points[result.choice.method].push_back({bytes, result.us, result.choice.channels});
      if (result.us > std::max(kCostlyUs, kHopeless * fastest)) retired.insert(result.choice.method);
    }
  }
  std::vector<Table> tables;
  tables.reserve(points.size());
  for (auto& [method, its] : points) tables.push_back({shape, op, method, std::move(its)});
  return tables;
}

std::vector<std::vector<int>> planCommunicators(const tuner::Layout& job, std::optional<int> partitionSize) {
  const Shape shape = Shape::of(job, partitionSize, job.most);
  std::vector<std::vector<int>> plan;
  const auto add = [&](int partitions, int width) {
    std::vector<int>& members = plan.emplace_back();
    for (int i = 0; i < partitions * width; ++i) members.push_back(i / width * shape.width() + i % width);
  };
  // NCCL does not say which ranks an uneven job's partitions have.
  if (shape.span == tuner::Span::kParts) {
    add(1, job.ranks);
    return plan;
  }
  // BRAID_PARTITION_SIZE would take some ranks of several partitions for all of fewer.
  for (const int width : halvings(shape.width(), partitionSize ? shape.width() : 1)) {
    for (const int partitions : halvings(shape.partitions, 2)) add(partitions, width);
  }
  for (const int width : halvings(shape.width(), 2)) add(1, width);
  return plan;
}

tuner::Profile survey(measure::TimingTestbed& testbed, std::optional<int> partitionSize, const TuneOptions& options,
                      const ProgressLog& progress) {
  const tuner::Layout job = testbed.joinAll();
  tuner::Profile profile{.partitionSize = partitionSize.value_or(job.most)};
  const auto plan = planCommunicators(job, partitionSize);
  std::set<Shape> seen;
  for (size_t i = 0; i < plan.size(); ++i) {
    // NCCL has the last word on the shape, should the ranks lie otherwise than planned.
    const Shape shape = Shape::of(i == 0 ? job : testbed.join(plan[i]), partitionSize, profile.partitionSize);
    if (!seen.insert(shape).second) continue;
    for (const Op op : options.ops) {
      progress(text("communicator {} of {}, {}: {}", i + 1, plan.size(), shape.describe(), nameOf(op)));
      const measure::LibrarySchedules librarySchedules =
          op == Op::kAllToAll ? testbed.librarySchedules() : measure::LibrarySchedules();
      if (!librarySchedules.error.empty())
        progress("the collective library is not measured: " + librarySchedules.error);
      std::ranges::move(op == Op::kAllToAll ? surveyAllToAll(testbed, shape, librarySchedules.names, options)
                                            : surveyOp(testbed, shape, op, options),
                        std::back_inserter(profile.tables));
    }
  }
  return profile;
}

measure::Variables findVariables(measure::TimingTestbed& testbed, const Environment& environment,
                                 const TuneOptions& options, const ProgressLog& progress) {
  bool crossesNetwork = false;
  const auto timeWith = [&](const measure::Variables& variables) {
    testbed.restart(variables);
    crossesNetwork = testbed.joinAll().domains > 1;
    std::vector<double> times;
    for (const uint64_t bytes : tellingSizes(options))
      times.push_back(measure::sampleAlone(testbed, tuner::Op::kAllToAll, bytes, options.rounds).us());
    const double mean = measure::geometricMean(times);
    progress(text("alltoall with {}: {:.0f} us, as a geometric mean", describe(variables), mean));
    return mean;
  };

  measure::Variables best;
  double bestUs = timeWith(best);
  for (const TunableVariable& variable : kTunables) {
    if (!crossesNetwork || !environment.get(variable.name).empty()) continue;
    const double toBeatUs = bestUs / kWorthwhile;
    measure::Variables trial = best;
    for (const int value : variable.values) {
      trial[std::string(variable.name)] = std::to_string(value);
      const double us = timeWith(trial);
      if (us >= std::min(toBeatUs, bestUs)) continue;
      best = trial;
      bestUs = us;
    }
  }
  // The best of many runs is partly luck.
  if (!best.empty() && timeWith(best) * kWorthwhile > timeWith({})) best.clear();
  progress(text("alltoall is fastest with {}", describe(best)));
  return best;
}

}  // namespace braid::tune
