#include <nlohmann/json.hpp>

#include "cli/tune/check.h"
#include "cli/tune/statistics.h"

namespace braid::tune {
namespace {

using Json = nlohmann::ordered_json;

// Geometric means of the times, over those of the best choices.
struct Summary {
  explicit Summary(const std::vector<Verdict>& verdicts) {
    std::vector<double> nccls;
    std::vector<double> tuneds;
    for (const Verdict& verdict : verdicts) {
      nccls.push_back(verdict.nccl.us / verdict.best.us);
      tuneds.push_back(verdict.tuned.us / verdict.best.us);
      slower += verdict.slower() ? 1 : 0;
    }
    nccl = geometricMean(nccls);
    tuned = geometricMean(tuneds);
  }

  double nccl;
  double tuned;
  int slower = 0;
};

std::map<tuner::Op, std::vector<Verdict>> byOp(const Check& check) {
  std::map<tuner::Op, std::vector<Verdict>> groups;
  for (const Verdict& verdict : check.verdicts) groups[verdict.op].push_back(verdict);
  return groups;
}

std::string cellOf(const Verdict::Time& time) {
  const int channels = time.choice.channels;
  return text("{:>10.1f} {:<26}", time.us, nameOf(time.choice.method) + (channels != 0 ? text(" x{}", channels) : ""));
}

Json jsonOf(const Verdict::Time& time) {
  return {{"algorithm", nameOf(time.choice.method.algorithm)},
          {"protocol", nameOf(time.choice.method.protocol)},
          {"channels", time.choice.channels},
          {"us", time.us}};
}

Json medianOrNull(const std::vector<double>& values) { return values.empty() ? Json() : Json(median(values)); }

}  // namespace

std::string formatTable(const Check& check) {
  std::string table = text("{}. Times are medians, in us; xN is a count of channels.\n", check.shape.describe());
  for (const auto& [op, verdicts] : byOp(check)) {
    table += text("\n{:>13} {:>10} {:<26}{:>10} {:<26}{:>10}\n", nameOf(op), "NCCL", "", "profile", "", "best");
    for (const Verdict& verdict : verdicts) {
      const std::string row = cellOf(verdict.nccl) + cellOf(verdict.tuned) + cellOf(verdict.best);
      table += text("{:>13} {}", verdict.bytes, verdict.slower() ? row + "SLOWER" : row);
      table.resize(table.find_last_not_of(' ') + 1);
      table += '\n';
    }
    const Summary summary(verdicts);
    table += text("Over the best, as a geometric mean: NCCL {:+.1f}%, profile {:+.1f}%. Sizes slower than NCCL: {}.\n",
                  100 * (summary.nccl - 1), 100 * (summary.tuned - 1), summary.slower);
  }
  if (check.modelErrors.empty()) return table + "\nThe profile predicts nothing for this communicator.\n";
  table += text("\nThe model's median error is {:.1f}%, over {} points", 100 * median(check.modelErrors),
                check.modelErrors.size());
  if (!check.curveErrors.empty())
    table += text("; that of its S-curves alone {:.1f}%", 100 * median(check.curveErrors));
  return table + ".\n";
}

std::string formatJson(const Check& check) {
  Json ops = Json::object();
  for (const auto& [op, verdicts] : byOp(check)) {
    Json sizes = Json::array();
    for (const Verdict& verdict : verdicts) {
      sizes.push_back({{"bytes", verdict.bytes},
                       {"nccl", jsonOf(verdict.nccl)},
                       {"profile", jsonOf(verdict.tuned)},
                       {"best", jsonOf(verdict.best)},
                       {"nccl_slowest_us", verdict.ncclSlowestUs},
                       {"slower", verdict.slower()}});
    }
    const Summary summary(verdicts);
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
