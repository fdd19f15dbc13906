#include "cli/shared/svg.h"

#include <algorithm>

#include "common/text.h"

namespace braid {
namespace {

std::string xmlEscaped(std::string_view raw) {
  std::string safe;
  for (const char letter : printable(validUtf8(raw))) {
    const bool markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += markup ? text("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

}  // namespace

std::string svgPage(double width, double height, std::string_view content) {
  return text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='10'>\n<rect width='{0}' height='{1}' fill='white'/>\n{2}</svg>\n",
      width, height, content);
}

std::string svgGroup(double x, double y, std::string_view content) {
  return text("<g transform='translate({} {})'>\n{}</g>\n", x, y, content);
}

std::string svgText(double x, double y, std::string_view words, std::string_view attributes) {
  return text("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes, xmlEscaped(words));
}

std::string svgHeading(double x, double y, std::string_view words, double size, double room) {
  const double fitting = std::min(size, room / (kLetterWidth * std::max<size_t>(words.size(), 1)));
  return svgText(x, y, words, text("font-size='{:.1f}' font-weight='bold'", fitting));
}

std::string svgDot(double x, double y, std::string_view colour, double radius) {
  return text("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x, y, radius, colour);
}

std::string svgLine(double x1, double y1, double x2, double y2, std::string_view colour, double width) {
  return text("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' stroke-width='{}'/>\n", x1, y1, x2, y2, colour,
              width);
}

}  // namespace braid
