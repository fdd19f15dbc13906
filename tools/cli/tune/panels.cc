#include "cli/tune/panels.h"

#include <set>

#include "cli/tune/plot.h"
#include "common/text.h"
#include "tuner/model.h"

namespace braid::tune {
namespace {

Series seriesOf(const tuner::Table& table, const tuner::Profile& profile, Prediction prediction) {
  if (!table.schedule.empty()) {
    Series series{table.schedule};
    for (const tuner::Point& point : table.points)
      series.measured.push_back({static_cast<double>(point.bytes), point.us});
    return series;
  }
  Series series{table.method ? nameOf(*table.method) : "alltoall"};
  const auto model = tuner::Model::of(profile, table.shape, table.op, table.method);
  const bool predicts = model && (prediction == Prediction::kModel || model->curve() != nullptr);
  for (const tuner::Point& point : table.points) {
    const auto bytes = static_cast<double>(point.bytes);
    series.measured.push_back({bytes, point.us});
    if (!predicts) continue;
    series.predicted.push_back({bytes, prediction == Prediction::kModel ? model->estimate(point.bytes).us
                                                                        : model->curveUs(table.shape, point.bytes)});
  }
  return series;
}

}  // namespace

std::string plotTables(std::span<const tuner::Table> tables, const tuner::Profile& profile, Prediction prediction) {
  std::vector<Panel> panels;
  std::set<tuner::Op> ops;
  for (const tuner::Table& table : tables) {
    const tuner::Shape& shape = table.shape;
    const std::string title = text("{}, {} ranks on {}", nameOf(table.op), shape.ranks, shape.partitions);
    if (panels.empty() || panels.back().title != title) panels.push_back({title});
    panels.back().series.push_back(seriesOf(table, profile, prediction));
    ops.insert(table.op);
  }
  return drawPlot(text("Measured against {}, by ranks on partitions",
                       prediction == Prediction::kModel ? "the model" : "the S-curves"),
                  panels, static_cast<int>(ops.size()));
}

}  // namespace braid::tune
