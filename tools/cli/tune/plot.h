// Draws measured times beside a profile's predictions.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/profile.h"

namespace braid::tune {

struct PlotSample {
  double bytes;
  double us;
};

struct Series {
  std::string name;                   // equal names have one colour in all panels
  std::vector<PlotSample> measured;   // dots
  std::vector<PlotSample> predicted;  // a line
};

struct PlotPanel {
  std::string title;
  std::vector<Series> series;
};

// A self-contained SVG with a grid of log-log panels, filled row by row. Samples that are not positive and finite are
// left out.
std::string drawPlot(std::string_view title, std::span<const PlotPanel> panels, int columns);

enum class Prediction {
  kCurve,  // for the profile's own tables, which the whole model would only repeat
  kModel,
};

// An SVG with a panel for each shape and collective, in the order of the tables.
std::string plotTables(std::span<const tuner::Table> tables, const tuner::Profile& profile, Prediction prediction);

}  // namespace braid::tune
