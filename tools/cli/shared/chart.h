// Line charts as SVG, with their axes and legends.
#pragma once

#include <span>
#include <vector>

#include "cli/shared/svg.h"

namespace braid {

std::string bytesLabel(double bytes);
std::string timeLabel(double us);

// Its place is a fraction of the axis.
struct AxisTick {
  double place;
  std::string label;
};

// A logarithmic axis that runs from one whole power of its base to another.
class LogAxis {
 public:
  LogAxis(double base, double least, double most);

  double fraction(double value) const { return (power(value) - first_) / (last_ - first_); }
  std::vector<AxisTick> ticks(int mostGaps, std::string (*label)(double)) const;

 private:
  double power(double value) const;

  double base_;
  int first_;
  int last_;
};

// Places in a chart are fractions of its width and height, counted from the lower left corner.
struct ChartPoint {
  double x;
  double y;
};

struct Stroke {
  std::string_view colour;
  double width;
};

// Draws the labels of a horizontal axis that lies at `y`.
std::string drawAxisLabels(std::span<const AxisTick> ticks, double width, double y);

// The frame's upper left corner is at the origin, and the labels lie to its left and below it.
class LineChart {
 public:
  LineChart(double width, double height, std::span<const AxisTick> xTicks, std::span<const AxisTick> yTicks);

  // A line of one point is drawn as a dash.
  void addLine(std::span<const ChartPoint> points, const Stroke& stroke);
  void addDots(std::span<const ChartPoint> points, const Stroke& stroke);

  const std::string& svg() const { return svg_; }

 private:
  double xOf(ChartPoint point) const { return width_ * point.x; }
  double yOf(ChartPoint point) const { return height_ * (1 - point.y); }

  double width_;
  double height_;
  std::string svg_;
};

// Its upper left corner is at the origin, and its entries fill one row after another.
class Legend {
 public:
  enum class Symbol { kLine, kDot, kBoth };

  Legend(double width, double fontSize) : width_(width), fontSize_(fontSize) {}

  void add(std::string_view name, const Stroke& stroke, Symbol symbol);

  const std::string& svg() const { return svg_; }
  double height() const { return rows_ * kRowHeight; }

 private:
  static constexpr double kRowHeight = 20;

  double width_;
  double fontSize_;
  double x_ = 0;
  int rows_ = 1;
  std::string svg_;
};

// Charts of one size in a grid, under a title and a legend.
class ChartGrid {
 public:
  ChartGrid(double chartWidth, double chartHeight, size_t columns);

  Legend& legend() { return legend_; }
  // They fill it row by row.
  void add(std::string_view heading, const std::string& chart);

  // A self-contained SVG.
  std::string page(std::string_view title) const;

 private:
  double width() const;

  double cellWidth_;
  double cellHeight_;
  size_t columns_;
  Legend legend_;
  std::vector<std::string> cells_;
};

}  // namespace braid
