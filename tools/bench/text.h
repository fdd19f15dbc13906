// Making text for people to read.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace braid::bench {

template <class... Arguments>
std::string formatted(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return formatPacked(pattern, fmt::make_format_args(arguments...));
}

template <class Range>
std::string joined(const Range& items, std::string_view separator) {
  std::string text;
  for (const auto& item : items) text += formatted("{}{}", text.empty() ? "" : separator, item);
  return text;
}

// Replaces control characters, so that a plugin's or a peer's text cannot steer a terminal or forge a line.
std::string printable(std::string_view text);

// Writes one printable line to standard error, in one piece, since all ranks share it.
void printError(std::string_view line);

}  // namespace braid::bench
