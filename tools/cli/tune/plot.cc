#include "cli/tune/plot.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "cli/shared/chart.h"
#include "common/text.h"
#include "tuner/model.h"

namespace braid::tune {
namespace {

constexpr double kFrameWidth = 222;
constexpr double kFrameHeight = 166;
constexpr double kLineWidth = 1.5;

// Okabe and Ito's colours without their yellow, then five of Paul Tol's muted ones.
constexpr std::array<std::string_view, 12> kColours{"#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7",
                                                    "#000000", "#882255", "#999933", "#332288", "#44aa99", "#117733"};
constexpr Stroke kGrey{"#555555", kLineWidth};

// The distinct names of the series, as they first appear.
using SeriesNames = std::vector<std::string_view>;

Stroke strokeOf(std::string_view name, const SeriesNames& names) {
  return {kColours[(std::ranges::find(names, name) - names.begin()) % kColours.size()], kLineWidth};
}

std::vector<PlotSample> drawable(std::vector<PlotSample> samples) {
  const auto fits = [](double value) { return value > 0 && std::isfinite(value); };
  std::erase_if(samples, [&](const PlotSample& sample) { return !fits(sample.bytes) || !fits(sample.us); });
  std::ranges::stable_sort(samples, {}, &PlotSample::bytes);
  return samples;
}

std::string drawChart(const PlotPanel& panel, const SeriesNames& names) {
  std::vector<PlotSample> all;
  for (const Series& series : panel.series) {
    all.insert(all.end(), series.measured.begin(), series.measured.end());
    all.insert(all.end(), series.predicted.begin(), series.predicted.end());
  }
  all = drawable(all);
  if (all.empty()) {
    return LineChart(kFrameWidth, kFrameHeight, {}, {}).svg() +
           svgText(kFrameWidth / 2, kFrameHeight / 2, "no data", "text-anchor='middle'");
  }
  const auto [fastest, slowest] = std::ranges::minmax(all, {}, &PlotSample::us);
  const LogAxis sizes(2, all.front().bytes, all.back().bytes);
  const LogAxis times(10, fastest.us, slowest.us);
  const auto pointsOf = [&](const std::vector<PlotSample>& samples) {
    std::vector<ChartPoint> points;
    for (const auto [bytes, us] : drawable(samples)) points.push_back({sizes.fraction(bytes), times.fraction(us)});
    return points;
  };

  LineChart chart(kFrameWidth, kFrameHeight, sizes.ticks(4, bytesLabel), times.ticks(6, timeLabel));
  for (const Series& series : panel.series) {
    chart.addLine(pointsOf(series.predicted), strokeOf(series.name, names));
    chart.addDots(pointsOf(series.measured), strokeOf(series.name, names));
  }
  return chart.svg();
}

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

std::string drawPlot(std::string_view title, std::span<const PlotPanel> panels, int columns) {
  SeriesNames names;
  for (const PlotPanel& panel : panels) {
    for (const Series& series : panel.series) {
      if (std::ranges::count(names, series.name) == 0) names.emplace_back(series.name);
    }
  }
  ChartGrid grid(kFrameWidth, kFrameHeight, std::min<size_t>(std::max(columns, 1), panels.size()));
  grid.legend().add("measured", kGrey, Legend::Symbol::kDot);
  grid.legend().add("predicted", kGrey, Legend::Symbol::kLine);
  for (const auto name : names) grid.legend().add(name, strokeOf(name, names), Legend::Symbol::kBoth);
  for (const PlotPanel& panel : panels) grid.add(panel.title, drawChart(panel, names));
  return grid.page(title);
}

std::string plotTables(std::span<const tuner::Table> tables, const tuner::Profile& profile, Prediction prediction) {
  std::vector<PlotPanel> panels;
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
