#include "cli/tune/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cli/shared/svg.h"
#include "common/text.h"

namespace braid::tune {
namespace {

constexpr double kPanelWidth = 300;
constexpr double kPanelHeight = 220;
constexpr double kFrameLeft = 56;
constexpr double kFrameTop = 26;
constexpr double kFrameWidth = 222;
constexpr double kFrameHeight = 166;
constexpr double kPageMargin = 12;
constexpr double kLegendRow = 20;

// Okabe and Ito's colours without their yellow, then five of Paul Tol's muted ones.
constexpr std::array<std::string_view, 12> kColours{"#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7",
                                                    "#000000", "#882255", "#999933", "#332288", "#44aa99", "#117733"};
constexpr std::string_view kGrey = "#555555";

// The distinct names of the series, as they first appear.
using SeriesNames = std::vector<std::string_view>;

std::string_view colourOf(std::string_view name, const SeriesNames& names) {
  return kColours[(std::ranges::find(names, name) - names.begin()) % kColours.size()];
}

std::vector<Sample> drawable(std::vector<Sample> samples) {
  const auto fits = [](double value) { return value > 0 && std::isfinite(value); };
  std::erase_if(samples, [&](const Sample& sample) { return !fits(sample.bytes) || !fits(sample.us); });
  std::ranges::stable_sort(samples, {}, &Sample::bytes);
  return samples;
}

std::string drawFrameContent(const Panel& panel, const SeriesNames& names) {
  std::vector<Sample> all;
  for (const Series& series : panel.series) {
    all.insert(all.end(), series.measured.begin(), series.measured.end());
    all.insert(all.end(), series.predicted.begin(), series.predicted.end());
  }
  all = drawable(all);
  if (all.empty()) return svgText(kFrameWidth / 2, kFrameHeight / 2, "no data", "text-anchor='middle'");
  const auto [fastest, slowest] = std::ranges::minmax(all, {}, &Sample::us);
  const LogAxis sizes(2, all.front().bytes, all.back().bytes);
  const LogAxis times(10, fastest.us, slowest.us);
  const auto x = [&](double bytes) { return kFrameWidth * sizes.fraction(bytes); };
  const auto y = [&](double us) { return kFrameHeight * (1 - times.fraction(us)); };

  constexpr std::string_view kGrid = "#e4e4e4";
  std::string svg;
  for (const double bytes : sizes.ticks(4)) {
    svg += svgLine(x(bytes), 0, x(bytes), kFrameHeight, kGrid);
    svg += svgText(x(bytes), kFrameHeight + 14, bytesLabel(bytes), "text-anchor='middle'");
  }
  for (const double us : times.ticks(6)) {
    svg += svgLine(0, y(us), kFrameWidth, y(us), kGrid) + svgText(-6, y(us) + 3, timeLabel(us), "text-anchor='end'");
  }
  for (const Series& series : panel.series) {
    const auto colour = colourOf(series.name, names);
    const auto predicted = drawable(series.predicted);
    std::string points;
    for (const auto [bytes, us] : predicted) appendItem(points, text("{:.1f},{:.1f}", x(bytes), y(us)), " ");
    if (predicted.size() == 1) {
      const auto [bytes, us] = predicted.front();
      svg += svgLine(x(bytes) - 6, y(us), x(bytes) + 6, y(us), colour, 1.5);
    } else if (!predicted.empty()) {
      svg += text("<polyline points='{}' fill='none' stroke='{}' stroke-width='1.5'/>\n", points, colour);
    }
    for (const auto [bytes, us] : drawable(series.measured)) svg += svgDot(x(bytes), y(us), colour);
  }
  return svg;
}

std::string drawPanel(const Panel& panel, double left, double top, const SeriesNames& names) {
  return text("<g transform='translate({} {})'>\n", left + kFrameLeft, top + kFrameTop) +
         svgHeading(0, -8, panel.title, 12, kPanelWidth - kFrameLeft) +
         text("<rect width='{}' height='{}' fill='none' stroke='#999999'/>\n", kFrameWidth, kFrameHeight) +
         drawFrameContent(panel, names) + "</g>\n";
}

struct Legend {
  std::string svg;
  double bottom;
};

Legend drawLegend(const SeriesNames& names, double top, double pageWidth) {
  constexpr double kFontSize = 12;
  std::string svg;
  double x = kPageMargin;
  double y = top + kLegendRow / 2;
  const auto add = [&](std::string_view name, std::string_view colour, bool dot, bool line) {
    const double width = 40 + kLetterWidth * kFontSize * name.size();
    if (x > kPageMargin && x + width > pageWidth) {
      x = kPageMargin;
      y += kLegendRow;
    }
    if (line) svg += svgLine(x, y, x + 20, y, colour, 1.5);
    if (dot) svg += svgDot(x + 10, y, colour);
    svg += svgText(x + 26, y + 4, name, text("font-size='{}'", kFontSize));
    x += width;
  };
  add("measured", kGrey, true, false);
  add("predicted", kGrey, false, true);
  for (const auto name : names) add(name, colourOf(name, names), true, true);
  return {svg, y + kLegendRow / 2};
}

}  // namespace

std::string drawPlot(std::string_view title, std::span<const Panel> panels, int columns) {
  SeriesNames names;
  for (const Panel& panel : panels) {
    for (const Series& series : panel.series) {
      if (std::ranges::count(names, series.name) == 0) names.emplace_back(series.name);
    }
  }
  const int count = static_cast<int>(panels.size());
  columns = std::max(1, std::min(columns, count));
  const int rows = (count + columns - 1) / columns;
  const double width = columns * kPanelWidth + kPageMargin;
  const Legend legend = drawLegend(names, 38, width);

  std::string svg = svgHeading(kPageMargin, 28, title, 18, width - 2 * kPageMargin) + legend.svg;
  for (int i = 0; i < count; ++i) {
    const int row = i / columns;
    svg += drawPanel(panels[i], (i % columns) * kPanelWidth, legend.bottom + row * kPanelHeight, names);
  }
  return svgPage(width, legend.bottom + rows * kPanelHeight + kPageMargin, svg);
}

}  // namespace braid::tune
