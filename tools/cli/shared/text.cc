#include "cli/shared/text.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "common/error.h"

namespace braid {

void printError(std::string_view line) { std::fputs((printable(line) + '\n').c_str(), stderr); }

void printErrors(std::string_view command, std::string_view lines) {
  for (const std::string_view line : split(lines, "\n")) printError(text("{}: {}", command, line));
}

std::string shellQuoted(std::string_view word) {
  constexpr std::string_view kPlain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=:,./@";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + '\'';
}

int parseNumber(std::string_view what, std::string_view input, int least, int most) {
  const std::optional<int64_t> value = parseInteger(input);
  if (!value || *value < least || *value > most) {
    throw Error(Fault::kUsage, "{} is '{}'; it must be a number from {} to {}", what, input, least, most);
  }
  return static_cast<int>(*value);
}

double parseSeconds(std::string_view what, const std::string& input, double least, double most) {
  char* end = nullptr;
  const double value = std::strtod(input.c_str(), &end);
  if (!input.empty() && *end == '\0' && value >= least && value <= most) return value;
  throw Error(Fault::kUsage, "{} is '{}'; it must be a number of seconds from {} to {}", what, input, least, most);
}

size_t parseSize(std::string_view flag, const std::string& input) {
  constexpr double kLargest = 0x1p40;
  double value = 0;
  const char* const end = input.data() + input.size();
  auto [next, error] = std::from_chars(input.data(), end, value, std::chars_format::fixed);
  if (next != end) {
    const size_t unit = std::string_view("KMG").find(static_cast<char>(std::toupper(static_cast<uint8_t>(*next))));
    if (unit != std::string_view::npos) {
      value = std::ldexp(value, 10 * static_cast<int>(unit + 1));
      ++next;
    }
  }
  if (error != std::errc() || next != end || std::isnan(value) || value < 1 || value > kLargest) {
    throw Error(Fault::kUsage, "{}: '{}' is not a size from 1 byte to 1024G; write it like 4096, 64K, 16M or 1G", flag,
                input);
  }
  return static_cast<size_t>(value);
}

}  // namespace braid
