// The parts that plots are drawn from. All words are escaped; colours and attributes are the caller's own.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

inline constexpr double kLetterWidth = 0.6;  // of the font's size: a generous guess, since the viewer picks the font

// A self-contained document with a white ground, whose text is 10 high unless it says otherwise.
std::string svgPage(double width, double height, std::string_view content);

std::string svgText(double x, double y, std::string_view words, std::string_view attributes = "");
// A long heading shrinks to fit.
std::string svgHeading(double x, double y, std::string_view words, double size, double room);
std::string svgDot(double x, double y, std::string_view colour);
std::string svgLine(double x1, double y1, double x2, double y2, std::string_view colour, double width = 1);

std::string bytesLabel(double bytes);
std::string timeLabel(double us);

// A logarithmic axis that runs from one whole power of its base to another.
class LogAxis {
 public:
  LogAxis(double base, double least, double most);

  double fraction(double value) const { return (power(value) - first_) / (last_ - first_); }
  std::vector<double> ticks(int mostGaps) const;

 private:
  double power(double value) const;

  double base_;
  int first_;
  int last_;
};

}  // namespace braid
