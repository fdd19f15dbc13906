#include "cli/tune/survey.h"

#include <algorithm>
#include <bit>
#include <set>

#include "cli/tune/race.h"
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
std::vector<int> ladder(int most, int least) {
  std::vector<int> rungs;
  for (int rung = most; rung >= least; rung = static_cast<int>(std::bit_floor(rung - 1U))) rungs.push_back(rung);
  return rungs;
}

}  // namespace

std::vector<Table> surveyAllToAll(Stand& stand, const Shape& shape, std::span<const std::string> schedules,
                                  const Options& options) {
  std::vector<Table> tables{{shape, Op::kAllToAll}};
  for (const std::string& schedule : schedules) tables.push_back({shape, Op::kAllToAll, {}, {}, schedule});
  if (!schedules.empty()) stand.time({Op::kAllToAll, 0, {}, kWarmUpExchanges});
  std::vector<uint64_t> sizes = options.sizes();
  // The selector keeps to measured sizes, and an uneven exchange has blocks down to none. So start at one element each.
  const uint64_t least = sizeof(float) * shape.ranks;
  if (!schedules.empty() && least < sizes.front() && sizes.front() <= Options().minBytes) {
    sizes.insert(sizes.begin(), least);
  }
  for (const uint64_t bytes : sizes) {
    std::vector<Runner> runners;
    runners.reserve(tables.size());
    for (const Table& table : tables) {
      runners.emplace_back(stand, Trial{Op::kAllToAll, bytes, {}, 1, table.schedule},
                           schedules.empty() ? 1 : kStretchForSchedules);
    }
    for (int round = 1; round < options.rounds; ++round) std::ranges::for_each(runners, &Runner::runOnce);
    for (size_t i = 0; i < tables.size(); ++i) tables[i].points.push_back({bytes, runners[i].us()});
  }
  return tables;
}

std::vector<Table> surveyOp(Stand& stand, const Shape& shape, Op op, const Options& options) {
  if (op == Op::kAllToAll) return surveyAllToAll(stand, shape, {}, options);

  std::map<Method, std::vector<tuner::Point>> points;
  std::set<Method> retired;
  for (const uint64_t bytes : options.sizes()) {
    const tuner::Offer offer = stand.offer(op, bytes);
    std::vector<Method> methods;
    for (int index = 0; index < tuner::kMethods; ++index) {
      const Method method = Method::at(index);
      if (offer.has(method) && (!retired.contains(method) || method == offer.favourite)) methods.push_back(method);
    }
    if (methods.empty()) continue;  // NCCL ran it without asking its tuner
    const std::vector<Result> results = race(stand, op, bytes, methods, options.rounds);
    const double lead = std::ranges::min(results, {}, &Result::us).us;
    for (const Result& result : results) {
      points[result.choice.method].push_back({bytes, result.us, result.choice.channels});
      if (result.us > std::max(kCostlyUs, kHopeless * lead)) retired.insert(result.choice.method);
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
  for (const int width : ladder(shape.width(), partitionSize ? shape.width() : 1)) {
    for (const int partitions : ladder(shape.partitions, 2)) add(partitions, width);
  }
  for (const int width : ladder(shape.width(), 2)) add(1, width);
  return plan;
}

tuner::Profile survey(Stand& stand, std::optional<int> partitionSize, const Options& options,
                      const Progress& progress) {
  const tuner::Layout job = stand.joinAll();
  tuner::Profile profile{.partitionSize = partitionSize.value_or(job.most)};
  const auto plan = planCommunicators(job, partitionSize);
  std::set<Shape> seen;
  for (size_t i = 0; i < plan.size(); ++i) {
    // NCCL has the last word on the shape, should the ranks lie otherwise than planned.
    const Shape shape = Shape::of(i == 0 ? job : stand.join(plan[i]), partitionSize, profile.partitionSize);
    if (!seen.insert(shape).second) continue;
    for (const Op op : options.ops) {
      progress(text("communicator {} of {}, {}: {}", i + 1, plan.size(), shape.describe(), nameOf(op)));
      const Contenders contenders = op == Op::kAllToAll ? stand.contenders() : Contenders();
      if (!contenders.obstacle.empty()) progress("the collective library is not measured: " + contenders.obstacle);
      std::ranges::move(op == Op::kAllToAll ? surveyAllToAll(stand, shape, contenders.names, options)
                                            : surveyOp(stand, shape, op, options),
                        std::back_inserter(profile.tables));
    }
  }
  return profile;
}

}  // namespace braid::tune
