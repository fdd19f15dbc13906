#include <algorithm>

#include <nlohmann/json.hpp>

#include "cli/explain/explanation.h"
#include "common/text.h"

namespace braid::explain {
namespace {

using Json = nlohmann::ordered_json;

std::string_view modelOf(const Explanation& explanation) {
  const bool hasCurve =
      std::ranges::any_of(explanation.candidates, [](const PricedMethod& c) { return c.curve.has_value(); });
  return explanation.candidates.empty() ? "none" : hasCurve ? "S-curve" : "latency table";
}

std::string rowOf(const PricedMethod& candidate) {
  const tuner::Estimate& estimate = candidate.estimate;
  std::string row = text("  {:<22}{:>12.1f}{:>10}  {:<13}", candidate.name, estimate.us,
                         estimate.channels != 0 ? std::to_string(estimate.channels) : "NCCL's", nameOf(estimate.basis));
  if (const std::optional<tuner::Curve>& curve = candidate.curve) {
    const tuner::Work& work = candidate.work;
    row +=
        text("{:.4g} + {:.4g} x {:.4g} + {:.4g} x {:.4g} + {:.4g} MB at {:.4g} GB/s", curve->launchUs, work.roundTrips,
             curve->roundTripUs, work.chunks, curve->chunkUs, work.wireBytes / 1e6, curve->gigabytesPerSecond);
  }
  return std::string(row, 0, row.find_last_not_of(' ') + 1) + "\n";
}

Json jsonOf(const std::optional<tuner::Method>& method, int channels) {
  return {{"algorithm", method ? Json(nameOf(method->algorithm)) : Json()},
          {"protocol", method ? Json(nameOf(method->protocol)) : Json()},
          {"channels", channels}};
}

Json jsonOf(const std::optional<LibraryChoice>& library) {
  if (!library) return {};
  Json options = Json::array();
  for (const auto& [name, estimate] : library->options) {
    options.push_back({{"name", name},
                       {"us", estimate ? Json(estimate->us) : Json()},
                       {"basis", estimate ? Json(nameOf(estimate->basis)) : Json()}});
  }
  return {{"candidates", options}, {"winner", library->name}, {"reason", library->reason}};
}

}  // namespace

std::string formatText(const Explanation& explanation) {
  std::string report;
  const auto line = [&](std::string_view label, const std::string& value) {
    report += text("{:<12}{}\n", label, printable(value));
  };
  line("Collective", text("{} of {} bytes", nameOf(explanation.query.op), explanation.query.bytes));
  line("Class", explanation.shape.describe());
  line("Tuning", explanation.tuning);
  line("Model", text("{}, from {}{}", modelOf(explanation), explanation.pricedWith,
                     explanation.measured ? "" : ", which Braid has not measured"));
  if (!explanation.source.empty()) line("Source", explanation.source);
  if (!explanation.candidates.empty()) {
    report +=
        text("\n  {:<22}{:>12}{:>10}  {}\n", "candidate", "us", "channels",
             modelOf(explanation) == "S-curve" ? "basis        curve: launch + round trips + chunks + wire" : "basis");
    for (const PricedMethod& candidate : explanation.candidates) report += rowOf(candidate);
    report += '\n';
    line("Cheapest", explanation.candidates.front().name);
  }
  line("Winner", explanation.winner ? text("{}, {}", nameOf(*explanation.winner), explanation.reason)
                                    : text("NCCL's own choice: {}", explanation.reason));
  if (const std::optional<LibraryChoice>& library = explanation.library) {
    report += text("\n  {:<22}{:>12}  {}\n", "collective library", "us", "basis");
    for (const auto& [name, estimate] : library->options) {
      report += estimate ? text("  {:<22}{:>12.1f}  {}\n", name, estimate->us, nameOf(estimate->basis))
                         : text("  {:<22}{:>12}  not measured\n", name, "-");
    }
    report += '\n';
    line("Library", text("{}, since {}", library->name, library->reason));
  }
  return report;
}

std::string formatJson(const Explanation& explanation) {
  Json candidates = Json::array();
  for (const PricedMethod& candidate : explanation.candidates) {
    Json& entry = candidates.emplace_back(Json{{"name", candidate.name}});
    entry.update(jsonOf(candidate.method, candidate.estimate.channels));
    entry["us"] = candidate.estimate.us;
    entry["basis"] = nameOf(candidate.estimate.basis);
  }
  const std::optional<tuner::Choice>& winner = explanation.winner;
  const Json report{{"op", nameOf(explanation.query.op)},
                    {"bytes", explanation.query.bytes},
                    {"class", nameOf(explanation.shape.span)},
                    {"ranks", explanation.shape.ranks},
                    {"partitions", explanation.shape.partitions},
                    {"tuning", explanation.tuning},
                    {"profile", explanation.pricedWith},
                    {"measured", explanation.measured},
                    {"model", modelOf(explanation)},
                    {"candidates", candidates},
                    {"winner", winner ? jsonOf(winner->method, winner->channels) : Json()},
                    {"reason", explanation.reason},
                    {"library", jsonOf(explanation.library)}};
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace braid::explain
