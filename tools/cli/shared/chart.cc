#include "cli/shared/chart.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/text.h"

namespace braid {
namespace {

constexpr double kPageMargin = 12;
constexpr double kLegendTop = 38;
// Room around a chart in a grid, for its heading and labels.
constexpr double kLeftOfChart = 56;
constexpr double kRightOfChart = 22;
constexpr double kAboveChart = 26;
constexpr double kBelowChart = 28;

constexpr double kLogarithmSlack = 1e-9;  // for rounding
constexpr std::string_view kGridColour = "#e4e4e4";

// A dot must show beside the line that it lies on.
double dotRadius(const Stroke& stroke) { return std::max(2.5, 1.25 + stroke.width / 2); }

}  // namespace

std::string bytesLabel(double bytes) {
  constexpr std::array<std::string_view, 6> kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return text("{:g} {}", bytes, kUnits[unit]);
}

std::string timeLabel(double us) {
  return us < 1e3 ? text("{:g} µs", us) : us < 1e6 ? text("{:g} ms", us / 1e3) : text("{:g} s", us / 1e6);
}

LogAxis::LogAxis(double base, double least, double most)
    : base_(base), first_(std::floor(power(least) + kLogarithmSlack)), last_(std::ceil(power(most) - kLogarithmSlack)) {
  if (first_ < last_) return;
  --first_;
  ++last_;
}

std::vector<AxisTick> LogAxis::ticks(int mostGaps, std::string (*label)(double)) const {
  const int step = (last_ - first_ - 1) / mostGaps + 1;
  std::vector<AxisTick> all;
  for (int exponent = first_; exponent <= last_; exponent += step) {
    const double value = std::pow(base_, exponent);
    all.push_back({fraction(value), label(value)});
  }
  return all;
}

double LogAxis::power(double value) const { return std::log(value) / std::log(base_); }

std::string drawAxisLabels(std::span<const AxisTick> ticks, double width, double y) {
  std::string svg;
  for (const AxisTick& tick : ticks) svg += svgText(width * tick.place, y + 15, tick.label, "text-anchor='middle'");
  return svg;
}

LineChart::LineChart(double width, double height, std::span<const AxisTick> xTicks, std::span<const AxisTick> yTicks)
    : width_(width), height_(height), svg_(drawAxisLabels(xTicks, width, height)) {
  for (const AxisTick& tick : xTicks) svg_ += svgLine(width * tick.place, 0, width * tick.place, height, kGridColour);
  for (const AxisTick& tick : yTicks) {
    const double y = yOf({0, tick.place});
    svg_ += svgLine(0, y, width, y, kGridColour) + svgText(-6, y + 3.5, tick.label, "text-anchor='end'");
  }
  svg_ += text("<rect width='{}' height='{}' fill='none' stroke='#999999'/>\n", width, height);
}

void LineChart::addLine(std::span<const ChartPoint> points, const Stroke& stroke) {
  if (points.empty()) return;
  if (points.size() == 1) {
    const ChartPoint only = points.front();
    svg_ += svgLine(xOf(only) - 6, yOf(only), xOf(only) + 6, yOf(only), stroke.colour, stroke.width);
    return;
  }
  std::string list;
  for (const ChartPoint point : points) appendItem(list, text("{:.1f},{:.1f}", xOf(point), yOf(point)), " ");
  svg_ += text("<polyline points='{}' fill='none' stroke='{}' stroke-width='{}' stroke-linejoin='round'/>\n", list,
               stroke.colour, stroke.width);
}

void LineChart::addDots(std::span<const ChartPoint> points, const Stroke& stroke) {
  for (const ChartPoint point : points) svg_ += svgDot(xOf(point), yOf(point), stroke.colour, dotRadius(stroke));
}

void Legend::add(std::string_view name, const Stroke& stroke, Symbol symbol) {
  const double entryWidth = 40 + kLetterWidth * fontSize_ * name.size();
  if (x_ > 0 && x_ + entryWidth > width_) {
    x_ = 0;
    ++rows_;
  }
  const double y = height() - kRowHeight / 2;
  if (symbol != Symbol::kDot) svg_ += svgLine(x_, y, x_ + 20, y, stroke.colour, stroke.width);
  if (symbol != Symbol::kLine) svg_ += svgDot(x_ + 10, y, stroke.colour, dotRadius(stroke));
  svg_ += svgText(x_ + 26, y + 4, name, text("font-size='{}'", fontSize_));
  x_ += entryWidth;
}

ChartGrid::ChartGrid(double chartWidth, double chartHeight, size_t columns)
    : cellWidth_(kLeftOfChart + chartWidth + kRightOfChart),
      cellHeight_(kAboveChart + chartHeight + kBelowChart),
      columns_(std::max<size_t>(columns, 1)),
      legend_(width() - kPageMargin, 12) {}

double ChartGrid::width() const { return static_cast<double>(columns_) * cellWidth_ + kPageMargin; }

void ChartGrid::add(std::string_view heading, const std::string& chart) {
  cells_.push_back(svgHeading(0, -8, heading, 12, cellWidth_ - kLeftOfChart) + chart);
}

std::string ChartGrid::page(std::string_view title) const {
  std::string svg = svgHeading(kPageMargin, 28, title, 18, width() - 2 * kPageMargin);
  svg += svgGroup(kPageMargin, kLegendTop, legend_.svg());
  double bottom = kLegendTop + legend_.height();
  for (size_t cell = 0; cell < cells_.size(); ++cell) {
    const auto column = static_cast<double>(cell % columns_);
    if (column == 0) bottom += cellHeight_;
    svg += svgGroup(column * cellWidth_ + kLeftOfChart, bottom - cellHeight_ + kAboveChart, cells_[cell]);
  }
  return svgPage(width(), bottom + kPageMargin, svg);
}

}  // namespace braid
