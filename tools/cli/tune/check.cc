#include "cli/tune/check.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/measure/sampling.h"
#include "tuner/tuner.h"

namespace braid::tune {
namespace {

using tuner::Choice;
using tuner::Table;

std::optional<Choice> fastestAt(std::span<const Table> tables, uint64_t bytes) {
  std::optional<measure::MethodTime> best;
  for (const Table& table : tables) {
    const auto point = std::ranges::find(table.points, bytes, &tuner::Point::bytes);
    if (point == table.points.end() || !table.method) continue;
    if (!best || point->us < best->us) best = {{*table.method, point->channels}, point->us};
  }
  return best ? std::optional(best->choice) : std::nullopt;
}

// The fastest of many is partly lucky, so it runs afresh beside the other two.
ChoiceComparison judge(measure::TimingTestbed& testbed, const tuner::Tuner& tuner, tuner::Op op, uint64_t bytes,
                       Choice best, int rounds) {
  const tuner::Offer offer = testbed.offer(op, bytes);
  const Choice nccl{offer.favourite.value_or(best.method)};
  const Choice tuned = tuner.choose({op, bytes, 1, false}, offer).value_or(nccl);
  const measure::SamplesByChoice trials = measure::sampleInTurns(testbed, op, bytes, {nccl, tuned, best}, rounds);
  const auto timeOf = [&](Choice choice) { return ChoiceComparison::ChoiceTime{choice, trials.at(choice).us()}; };
  const std::array times{timeOf(best), timeOf(tuned), timeOf(nccl)};
  const ChoiceComparison::ChoiceTime fastest = std::ranges::min(times, {}, &ChoiceComparison::ChoiceTime::us);
  return {op, bytes, timeOf(nccl), timeOf(tuned), fastest, trials.at(nccl).slowestUs()};
}

void noteErrors(ProfileCheck& check, const tuner::Profile& profile, const Table& table) {
  const auto model = tuner::Model::of(profile, table.shape, table.op, table.method);
  if (!model) return;
  for (const tuner::Point& point : table.points) {
    const auto errorOf = [&](double us) { return std::abs(us / point.us - 1); };
    check.modelErrors.push_back(errorOf(model->estimate(point.bytes).us));
    if (model->curve() != nullptr) check.curveErrors.push_back(errorOf(model->curveUs(table.shape, point.bytes)));
  }
}

using Json = nlohmann::ordered_json;

// Geometric means of the times, over those of the best choices.
struct CheckSummary {
  explicit CheckSummary(const std::vector<ChoiceComparison>& comparisons) {
    std::vector<double> nccls;
    std::vector<double> tuneds;
    for (const ChoiceComparison& comparison : comparisons) {
      nccls.push_back(comparison.nccl.us / comparison.best.us);
      tuneds.push_back(comparison.tuned.us / comparison.best.us);
      slower += comparison.slower() ? 1 : 0;
    }
    nccl = measure::geometricMean(nccls);
    tuned = measure::geometricMean(tuneds);
  }

  double nccl;
  double tuned;
  int slower = 0;
};

std::map<tuner::Op, std::vector<ChoiceComparison>> byOp(const ProfileCheck& check) {
  std::map<tuner::Op, std::vector<ChoiceComparison>> groups;
  for (const ChoiceComparison& comparison : check.comparisons) groups[comparison.op].push_back(comparison);
  return groups;
}

std::string cellOf(const ChoiceComparison::ChoiceTime& time) {
  const int channels = time.choice.channels;
  return text("{:>10.1f} {:<26}", time.us, nameOf(time.choice.method) + (channels != 0 ? text(" x{}", channels) : ""));
}

Json jsonOf(const ChoiceComparison::ChoiceTime& time) {
  return {{"algorithm", nameOf(time.choice.method.algorithm)},
          {"protocol", nameOf(time.choice.method.protocol)},
          {"channels", time.choice.channels},
          {"us", time.us}};
}

Json medianOrNull(const std::vector<double>& values) { return values.empty() ? Json() : Json(measure::median(values)); }

}  // namespace

ProfileCheck check(measure::TimingTestbed& testbed, const tuner::Tuning& tuning, const TuneOptions& options,
                   const ProgressLog& progress) {
  const tuner::Tuner tuner(tuning, testbed.joinAll());
  ProfileCheck check{tuner.shape()};
  for (const tuner::Op op : options.ops) {
    progress(text("{}: {}", check.shape.describe(), nameOf(op)));
    const std::vector<Table> tables = surveyOp(testbed, check.shape, op, options);
    for (const uint64_t bytes : options.sizes()) {
      if (const std::optional<Choice> best = fastestAt(tables, bytes)) {
        check.comparisons.push_back(judge(testbed, tuner, op, bytes, *best, 2 * options.rounds - 1));
      }
    }
    for (const Table& table : tables) {
      noteErrors(check, tuning.profile, table);
      check.tables.push_back(table);
    }
  }
  return check;
}

std::string formatTable(const ProfileCheck& check) {
  std::string table = text("{}. Times are medians, in us; xN is a count of channels.\n", check.shape.describe());
  for (const auto& [op, comparisons] : byOp(check)) {
    table += text("\n{:>13} {:>10} {:<26}{:>10} {:<26}{:>10}\n", nameOf(op), "NCCL", "", "profile", "", "best");
    for (const ChoiceComparison& comparison : comparisons) {
      const std::string row = cellOf(comparison.nccl) + cellOf(comparison.tuned) + cellOf(comparison.best);
      table += text("{:>13} {}", comparison.bytes, comparison.slower() ? row + "SLOWER" : row);
      table.resize(table.find_last_not_of(' ') + 1);
      table += '\n';
    }
    const CheckSummary summary(comparisons);
    table += text("Over the best, as a geometric mean: NCCL {:+.1f}%, profile {:+.1f}%. Sizes slower than NCCL: {}.\n",
                  100 * (summary.nccl - 1), 100 * (summary.tuned - 1), summary.slower);
  }
  if (check.modelErrors.empty()) return table + "\nThe profile predicts nothing for this communicator.\n";
  table += text("\nThe model's median error is {:.1f}%, over {} points", 100 * measure::median(check.modelErrors),
                check.modelErrors.size());
  if (!check.curveErrors.empty())
    table += text("; that of its S-curves alone {:.1f}%", 100 * measure::median(check.curveErrors));
  return table + ".\n";
}

std::string formatJson(const ProfileCheck& check) {
  Json ops = Json::object();
  for (const auto& [op, comparisons] : byOp(check)) {
    Json sizes = Json::array();
    for (const ChoiceComparison& comparison : comparisons) {
      sizes.push_back({{"bytes", comparison.bytes},
                       {"nccl", jsonOf(comparison.nccl)},
                       {"profile", jsonOf(comparison.tuned)},
                       {"best", jsonOf(comparison.best)},
                       {"nccl_slowest_us", comparison.ncclSlowestUs},
                       {"slower", comparison.slower()}});
    }
    const CheckSummary summary(comparisons);
    ops[std::string(nameOf(op))] = {{"nccl_over_best", summary.nccl},
                                    {"profile_over_best", summary.tuned},
                                    {"slower", summary.slower},
                                    {"sizes", sizes}};
  }
  const Json report{{"class", nameOf(check.shape.span)},
                    {"ranks", check.shape.ranks},
                    {"partitions", check.shape.partitions},
                    {"model_error", medianOrNull(check.modelErrors)},
                    {"curve_error", medianOrNull(check.curveErrors)},
                    {"ops", ops}};
  return report.dump() + "\n";
}

}  // namespace braid::tune
