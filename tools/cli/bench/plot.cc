#include "cli/bench/plot.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "cli/shared/chart.h"
#include "common/text.h"

namespace braid::bench {
namespace {

constexpr double kPageWidth = 960;
constexpr double kMargin = 20;
constexpr double kChartWidth = 380;
constexpr double kChartHeight = 240;
constexpr double kChartTop = 124;
constexpr double kMapLeft = 170;
constexpr double kMapTop = kChartTop + kChartHeight + 104;
constexpr double kMapRow = 22;
constexpr size_t kMostMapRows = 24;
constexpr size_t kLongestLabel = 22;

constexpr std::string_view kNote = "fill='#555555'";
constexpr std::string_view kCentred = "text-anchor='middle'";
constexpr std::string_view kFlushRight = "text-anchor='end'";

// For Spread's five. In a small job the last three are one rank's time, so each is thinner than the one beneath it.
constexpr std::array<Stroke, 5> kStrokes{
    {{"#56b4e9", 1.5}, {"#0072b2", 2.5}, {"#f5d9a0", 7}, {"#e69f00", 4}, {"#a02000", 1.5}}};

using Results = std::span<const SizeResult>;

std::string titled(std::string_view title, std::string_view note) {
  return svgText(0, -44, title, "font-size='14' font-weight='bold'") + svgText(0, -28, note, kNote);
}

// Three digits, or four below the next unit: a size is rounded down to suit the count of ranks.
std::string sizeLabel(const BenchReport& report, const SizeResult& result) {
  const auto bytes = static_cast<double>(result.peerBytes * report.ranks);
  const double power = std::exp2(std::ceil(std::log2(bytes)));
  if (bytes > 0.97 * power) return bytesLabel(power);
  const double unit = std::pow(1024, std::floor(std::log2(bytes) / 10));
  const double step = bytes / unit < 10 ? unit / 10 : unit;
  return bytesLabel(std::round(bytes / step) * step);
}

// The sizes grow by a constant factor, so even steps make a logarithmic axis.
double placeOf(size_t index, Results results) { return (index + 0.5) / results.size(); }

std::vector<AxisTick> sizeTicks(const BenchReport& report, Results results, double width) {
  constexpr double kLabelWidth = 56;
  const auto stride = static_cast<size_t>(std::ceil(results.size() * kLabelWidth / width));
  std::vector<AxisTick> ticks;
  for (size_t i = (results.size() - 1) % stride; i < results.size(); i += stride) {
    ticks.push_back({placeOf(i, results), sizeLabel(report, results[i])});
  }
  return ticks;
}

std::string drawSizeCaption(double width, double y) {
  return svgText(width / 2, y + 33, "size of a rank's send buffer", text("{} {}", kCentred, kNote));
}

// `heightOf` gives a result's height, from 0 to 1.
void addCurve(LineChart& chart, Results results, const Stroke& stroke, const auto& heightOf) {
  std::vector<ChartPoint> points;
  for (size_t i = 0; i < results.size(); ++i) points.push_back({placeOf(i, results), heightOf(results[i])});
  chart.addLine(points, stroke);
  chart.addDots(points, stroke);
}

std::string drawBandwidth(const BenchReport& report, Results results) {
  double peak = 0;
  for (const SizeResult& result : results) peak = std::max(peak, busBandwidth(report, result));
  const double decade = std::pow(10, std::floor(std::log10(peak / 4)));
  const double step = decade * (peak < 6 * decade ? 1 : peak < 12 * decade ? 2 : peak < 30 * decade ? 5 : 10);
  const int steps = static_cast<int>(1.02 * peak / step) + 1;
  const bool giga = peak >= 1e9;

  std::vector<AxisTick> rates;
  for (int i = 0; i <= steps; ++i) {
    rates.push_back({1.0 * i / steps, text("{:g} {}", i * step / (giga ? 1e9 : 1e6), giga ? "GB/s" : "MB/s")});
  }
  LineChart chart(kChartWidth, kChartHeight, sizeTicks(report, results, kChartWidth), rates);
  addCurve(chart, results, {"#009e73", 2.5},
           [&](const SizeResult& result) { return busBandwidth(report, result) / (steps * step); });
  return titled("Bus bandwidth", "The rate at which each rank sends; the slowest sets it") + chart.svg() +
         drawSizeCaption(kChartWidth, kChartHeight);
}

std::string drawSpread(const BenchReport& report, Results results) {
  double least = INFINITY;
  double most = 0;
  for (const SizeResult& result : results) {
    least = std::min(least, result.spread().seconds.front());
    most = std::max(most, result.spread().max());
  }
  const LogAxis times(10, 1e6 * least, 1e6 * most);

  LineChart chart(kChartWidth, kChartHeight, sizeTicks(report, results, kChartWidth), times.ticks(8, timeLabel));
  Legend legend(kChartWidth, 11);
  for (size_t i = 0; i < kStrokes.size(); ++i) {
    addCurve(chart, results, kStrokes[i],
             [&](const SizeResult& result) { return times.fraction(1e6 * result.spread().seconds[i]); });
    legend.add(Spread::kNames[i], kStrokes[i], Legend::Symbol::kLine);
  }
  return titled("Time across ranks", "A rank's time is that of its median transfer") + svgGroup(0, -22, legend.svg()) +
         chart.svg() + drawSizeCaption(kChartWidth, kChartHeight);
}

struct MapRow {
  std::string name;
  std::vector<double> ratios;  // by size
};

// A row for each host, or for each rank if there is one host. The slowest at the last size come first.
std::vector<MapRow> compareHosts(const BenchReport& report, Results results, bool byRank) {
  std::vector<MapRow> rows;
  std::vector<double> medians(results.size());
  std::ranges::transform(results, medians.begin(), [](const SizeResult& result) { return result.spread().median(); });
  for (int rank = 0; rank < report.ranks; ++rank) {
    const std::string name = byRank ? text("rank {}", rank) : report.rankInfos[rank].host;
    auto row = std::ranges::find(rows, name, &MapRow::name);
    if (row == rows.end()) row = rows.insert(row, {name, std::vector<double>(results.size())});
    for (size_t i = 0; i < results.size(); ++i) {
      row->ratios[i] = std::max(row->ratios[i], results[i].rankTimes[rank].slower() / medians[i]);
    }
  }
  std::ranges::stable_sort(rows, std::greater(), [](const MapRow& row) { return row.ratios.back(); });
  return rows;
}

// Pale up to 1.1 times the median, and darkest from 4 times.
std::string drawCell(double x, double y, double width, double ratio) {
  const double heat = std::clamp(std::log(ratio / 1.1) / std::log(4 / 1.1), 0.0, 1.0);
  const auto blend = [&](int pale, int middle, int dark) {
    return std::lround(heat < 0.5 ? std::lerp(pale, middle, 2 * heat) : std::lerp(middle, dark, 2 * heat - 1));
  };
  return text("<rect x='{:.1f}' y='{}' width='{:.1f}' height='{}' fill='#{:02x}{:02x}{:02x}' stroke='white'/>\n", x, y,
              width, kMapRow, blend(0xf1, 0xf5, 0xa0), blend(0xf3, 0xa8, 0x20), blend(0xf5, 0x5a, 0x00)) +
         svgText(x + width / 2, y + 15, text("{:.{}f}", ratio, ratio < 9.95 ? 1 : 0),
                 text("{} fill='{}'", kCentred, heat > 0.7 ? "white" : "#222222"));
}

// Hosts' names differ at their start or just before the domain, so the domain goes first.
std::string shortened(std::string name) {
  if (name.size() > kLongestLabel) name.resize(std::min(name.size(), name.find('.')));
  return name.size() > kLongestLabel ? "…" + name.substr(name.size() - kLongestLabel + 1) : name;
}

std::string drawMap(const BenchReport& report, Results results, std::span<const MapRow> rows) {
  constexpr double kWidth = kPageWidth - kMapLeft - kMargin;
  const double cell = kWidth / results.size();
  std::string svg;
  double y = 0;
  for (const MapRow& row : rows) {
    svg += svgText(-8, y + 15, shortened(row.name), kFlushRight);
    for (size_t i = 0; i < results.size(); ++i) svg += drawCell(i * cell, y, cell, row.ratios[i]);
    y += kMapRow;
  }
  return svg + drawAxisLabels(sizeTicks(report, results, kWidth), kWidth, y) + drawSizeCaption(kWidth, y);
}

}  // namespace

std::string plotReport(const BenchReport& report) {
  Results results = report.results;
  while (!results.empty() && results.front().peerBytes == 0) results = results.subspan(1);
  if (results.empty()) return "";

  const size_t hosts = compareHosts(report, results, false).size();
  std::vector<MapRow> rows = compareHosts(report, results, hosts == 1);
  const std::string cut =
      rows.size() > kMostMapRows ? text("; the {} slowest of {} at the last size", kMostMapRows, rows.size()) : "";
  rows.resize(std::min(rows.size(), kMostMapRows));

  const std::string title = text("All-to-all through {}: {} ranks on {} {}", report.rankInfos.front().pluginName,
                                 report.ranks, hosts, hosts == 1 ? "host" : "hosts");
  const std::string verdict = report.error.empty()
                                  ? "Slowest " + describeSlowest(report, results.back())
                                  : "The run failed: " + report.error.substr(0, report.error.find('\n'));
  std::string svg = svgHeading(kMargin, 30, title, 18, kPageWidth - 2 * kMargin);
  svg += svgText(kMargin, 50, verdict, report.error.empty() ? "font-size='13'" : "font-size='13' fill='#a02000'");
  svg += svgGroup(80, kChartTop, drawBandwidth(report, results));
  svg += svgGroup(kPageWidth - kMargin - kChartWidth, kChartTop, drawSpread(report, results));
  svg += svgGroup(80, kMapTop + 18,
                  hosts == 1
                      ? titled("Each rank against the median", "Its time ÷ the median rank's" + cut)
                      : titled("Each host against the median", "Its slowest rank's time ÷ the median rank's" + cut));
  svg += svgGroup(kMapLeft, kMapTop, drawMap(report, results, rows));
  return svgPage(kPageWidth, kMapTop + rows.size() * kMapRow + 48, text("<g font-size='11'>\n{}</g>\n", svg));
}

}  // namespace braid::bench
