#include "cli/tune/check.h"

#include <cmath>

#include "cli/tune/race.h"
#include "tuner/tuner.h"

namespace braid::tune {
namespace {

using tuner::Choice;
using tuner::Table;

std::optional<Choice> fastestAt(std::span<const Table> tables, uint64_t bytes) {
  std::optional<Result> best;
  for (const Table& table : tables) {
    const auto point = std::ranges::find(table.points, bytes, &tuner::Point::bytes);
    if (point == table.points.end() || !table.method) continue;
    if (!best || point->us < best->us) best = {{*table.method, point->channels}, point->us};
  }
  return best ? std::optional(best->choice) : std::nullopt;
}

// The fastest of many is partly lucky, so it runs afresh beside the other two.
Verdict judge(Stand& stand, const tuner::Tuner& tuner, tuner::Op op, uint64_t bytes, Choice best, int rounds) {
  const tuner::Offer offer = stand.offer(op, bytes);
  const Choice nccl{offer.favourite.value_or(best.method)};
  const Choice tuned = tuner.choose({op, bytes, 1, false}, offer).value_or(nccl);
  std::map<Choice, Runner> runners;
  for (const Choice choice : {nccl, tuned, best}) runners.try_emplace(choice, stand, Trial{op, bytes, choice});
  for (int round = 1; round < rounds; ++round) {
    for (auto& [choice, runner] : runners) runner.runOnce();
  }
  const auto timeOf = [&](Choice choice) { return Verdict::Time{choice, runners.at(choice).us()}; };
  const std::array times{timeOf(best), timeOf(tuned), timeOf(nccl)};
  const Verdict::Time fastest = std::ranges::min(times, {}, &Verdict::Time::us);
  return {op, bytes, timeOf(nccl), timeOf(tuned), fastest, runners.at(nccl).slowestUs()};
}

void noteErrors(Check& check, const tuner::Profile& profile, const Table& table) {
  const auto model = tuner::Model::of(profile, table.shape, table.op, table.method);
  if (!model) return;
  for (const tuner::Point& point : table.points) {
    const auto errorOf = [&](double us) { return std::abs(us / point.us - 1); };
    check.modelErrors.push_back(errorOf(model->estimate(point.bytes).us));
    if (model->curve() != nullptr) check.curveErrors.push_back(errorOf(model->curveUs(table.shape, point.bytes)));
  }
}

}  // namespace

Check check(Stand& stand, const tuner::Tuning& tuning, const Options& options, const Progress& progress) {
  const tuner::Tuner tuner(tuning, stand.joinAll());
  Check check{tuner.shape()};
  for (const tuner::Op op : options.ops) {
    progress(text("{}: {}", check.shape.describe(), nameOf(op)));
    const std::vector<Table> tables = surveyOp(stand, check.shape, op, options);
    for (const uint64_t bytes : options.sizes()) {
      if (const std::optional<Choice> best = fastestAt(tables, bytes)) {
        check.verdicts.push_back(judge(stand, tuner, op, bytes, *best, 2 * options.rounds - 1));
      }
    }
    for (const Table& table : tables) {
      noteErrors(check, tuning.profile, table);
      check.tables.push_back(table);
    }
  }
  return check;
}

}  // namespace braid::tune
