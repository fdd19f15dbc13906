#include "report.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "common/text.h"

namespace braid::fabric {
namespace {

struct Summary {
  const Figure* first;
  std::vector<double> values;
  double median = 0;
  double worst = 0;
  uint64_t worstSeed = 0;
};

// Every trial of a scenario gives the same figures in the same order.
std::vector<Summary> summarise(const std::vector<Outcome>& outcomes) {
  std::vector<Summary> summaries;
  for (const Outcome& outcome : outcomes) {
    for (size_t i = 0; i < outcome.figures.size(); ++i) {
      const Figure& figure = outcome.figures[i];
      if (i == summaries.size()) summaries.push_back({&figure});
      Summary& summary = summaries[i];
      const bool worse =
          figure.better == Figure::Better::kHigher ? figure.value < summary.worst : figure.value > summary.worst;
      if (summary.values.empty() || worse) {
        summary.worst = figure.value;
        summary.worstSeed = outcome.seed;
      }
      summary.values.push_back(figure.value);
    }
  }
  for (Summary& summary : summaries) {
    std::vector<double> sorted = summary.values;
    std::sort(sorted.begin(), sorted.end());
    summary.median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  }
  return summaries;
}

std::string formatValue(double value) {
  if (std::isinf(value)) return "never";
  return text("{:.{}f}", value, value >= 1000 || value == std::floor(value) ? 0 : 2);
}

}  // namespace

std::vector<std::vector<Outcome>> relativeToLastSide(const std::vector<std::vector<Outcome>>& outcomes) {
  const auto showsCongestion = [](const Figure& figure) {
    return figure.value != 0 && (figure.name == "pauses" || figure.name == "marks" || figure.name == "drops");
  };
  std::vector<std::vector<Outcome>> relative(outcomes.size() - 1);
  for (size_t seed = 0; seed < outcomes.back().size(); ++seed) {
    const Outcome& base = outcomes.back()[seed];
    if (std::ranges::any_of(base.figures, showsCongestion)) continue;
    for (size_t side = 0; side < relative.size(); ++side) {
      Outcome& outcome = relative[side].emplace_back(base.error.empty() ? outcomes[side][seed] : base);
      for (size_t i = 0; i < outcome.figures.size(); ++i) {
        if (base.figures[i].value == 0) continue;
        outcome.figures[i].value *= 100 / base.figures[i].value;
        outcome.figures[i].unit = "% of last";
      }
    }
  }
  return relative;
}

std::string formatTable(const std::string& scenario, const SideChoice& side, const std::vector<Outcome>& outcomes) {
  std::string table = text("{}, {}, {} seeds\n", scenario, side.label, outcomes.size());
  for (const Summary& summary : summarise(outcomes)) {
    table += text("  {:<34} median {:>8}  worst {:>8} {:<10} (seed {})\n", summary.first->name,
                  formatValue(summary.median), formatValue(summary.worst), summary.first->unit, summary.worstSeed);
  }
  for (const Outcome& outcome : outcomes) {
    if (!outcome.error.empty()) table += text("  seed {} FAILED: {}\n", outcome.seed, outcome.error);
  }
  return table;
}

std::string formatJson(const std::string& scenario, const SideChoice& side, const std::vector<Outcome>& outcomes) {
  using Json = nlohmann::ordered_json;
  Json line{{"scenario", scenario},
            {"side", side.label},
            {"seeds", Json::array()},
            {"figures", Json::object()},
            {"errors", Json::object()}};
  for (const Outcome& outcome : outcomes) {
    if (outcome.error.empty()) {
      line["seeds"].push_back(outcome.seed);
    } else {
      line["errors"][std::to_string(outcome.seed)] = outcome.error;
    }
  }
  for (const Summary& summary : summarise(outcomes)) {
    line["figures"][summary.first->name] = {{"unit", summary.first->unit},
                                            {"median", summary.median},
                                            {"worst", summary.worst},
                                            {"values", summary.values}};
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace braid::fabric
