#include "bench/text.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>

namespace braid::bench {

std::string printable(std::string_view text) {
  const auto isControl = [](uint8_t c) { return c < 0x20 || c == 0x7f; };
  std::string result(text);
  std::replace_if(result.begin(), result.end(), isControl, '?');
  return result;
}

void printError(std::string_view line) { std::fputs((printable(line) + '\n').c_str(), stderr); }

}  // namespace braid::bench
