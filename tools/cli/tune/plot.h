// Measured and predicted times as a picture.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::tune {

struct Sample {
  double bytes;
  double us;
};

struct Series {
  std::string name;               // equal names have one colour in all panels
  std::vector<Sample> measured;   // dots
  std::vector<Sample> predicted;  // a line
};

struct Panel {
  std::string title;
  std::vector<Series> series;
};

// A self-contained SVG with a grid of log-log panels, filled row by row. Samples that are not positive and finite are
// left out.
std::string drawPlot(std::string_view title, std::span<const Panel> panels, int columns);

}  // namespace braid::tune
