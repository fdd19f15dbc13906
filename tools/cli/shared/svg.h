// The parts that plots are drawn from. All words are escaped; colours and attributes are the caller's own.
#pragma once

#include <string>
#include <string_view>

namespace braid {

inline constexpr double kLetterWidth = 0.6;  // of the font's size: a generous guess, since the viewer picks the font

// A self-contained document with a white ground, whose text is 10 high unless it says otherwise.
std::string svgPage(double width, double height, std::string_view content);

// Draws `content` with its origin at this point.
std::string svgGroup(double x, double y, std::string_view content);

std::string svgText(double x, double y, std::string_view words, std::string_view attributes = "");
// A long heading shrinks to fit.
std::string svgHeading(double x, double y, std::string_view words, double size, double room);
std::string svgDot(double x, double y, std::string_view colour, double radius);
std::string svgLine(double x1, double y1, double x2, double y2, std::string_view colour, double width = 1);

}  // namespace braid
