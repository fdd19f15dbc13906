#include "cli/tune/plot.h"

#include <cmath>

#include "expect_error.h"

namespace braid::test {
namespace {

using ::testing::Not;
using tune::drawPlot;
using tune::PlotPanel;

int occurrences(std::string_view svg, std::string_view part) {
  int count = 0;
  for (size_t at = svg.find(part); at != std::string_view::npos; at = svg.find(part, at + 1)) ++count;
  return count;
}

std::string plotOf(const std::vector<PlotPanel>& panels, int columns = 6) { return drawPlot("Title", panels, columns); }

TEST(Plot, PlacesSamplesOnLogarithmicAxes) {
  const std::string svg = plotOf({{"a", {{"ring", {{1 << 18, 1000}}, {{1 << 26, 1e5}, {1 << 10, 10}}}}}});
  EXPECT_THAT(svg, HasSubstr("<polyline points='0.0,166.0 222.0,0.0'"));
  EXPECT_THAT(svg, HasSubstr("<circle cx='111.0' cy='83.0'"));
  for (const auto* label : {"1 KiB", "256 KiB", "64 MiB", "10 µs", "1 ms", "100 ms", "measured", "predicted"}) {
    EXPECT_EQ(occurrences(svg, text(">{}<", label)), 1) << label;
  }
}

TEST(Plot, GivesANameOneColourAndOneLegendEntry) {
  const std::string svg = plotOf({{"a", {{"ring", {{1, 1}}}}}, {"b", {{"tree", {{1, 1}}}, {"ring", {{1, 1}}}}}});
  EXPECT_EQ(occurrences(svg, ">ring<"), 1);
  EXPECT_EQ(occurrences(svg, "fill='#0072b2'"), 3);
  EXPECT_EQ(occurrences(svg, "fill='#e69f00'"), 2);
}

TEST(Plot, FillsTheGridRowByRow) {
  const std::string svg = plotOf(std::vector<PlotPanel>(3), 2);
  EXPECT_THAT(svg, AllOf(HasSubstr("width='612' height='510'"), HasSubstr("translate(56 84)"),
                         HasSubstr("translate(356 84)"), HasSubstr("translate(56 304)")));
}

TEST(Plot, EscapesAllText) {
  const std::string raw = "<a&b>\x01\xff\uffff";
  const std::vector<PlotPanel> panels{{raw, {{raw}}}};
  EXPECT_EQ(occurrences(drawPlot(raw, panels, 1), ">&#60;a&#38;b&#62;\\x01\ufffd\\xef\\xbf\\xbf<"), 3);
}

TEST(Plot, CopesWithLittleOrNothing) {
  EXPECT_THAT(plotOf({}, 0), HasSubstr("</svg>"));
  EXPECT_THAT(plotOf({{"a", {{"ring", {{0, 1}, {1, -1}, {1, NAN}}, {{INFINITY, 1}}}}}}), HasSubstr(">no data<"));
  EXPECT_THAT(
      plotOf({{"a", {{"ring", {{1024, 100}}, {{1024, 100}}}}}}),
      AllOf(HasSubstr("<circle cx='111.0' cy='83.0'"), HasSubstr("M105.0 83.0L117.0 83.0"), Not(HasSubstr("nan"))));
}

}  // namespace
}  // namespace braid::test
