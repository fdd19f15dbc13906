#include "cli/shared/text.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <span>

#include "common/error.h"

namespace braid {
namespace {

std::string inThreeDigits(double value, std::span<const std::string_view> units) {
  size_t unit = 0;
  for (; std::abs(value) >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = unit == 0 || std::abs(value) >= 99.95 ? 0 : std::abs(value) >= 9.995 ? 1 : 2;
  return text("{:.{}f}{}", value, decimals, units[unit]);
}

}  // namespace

std::string abridged(const std::vector<std::string>& names, size_t most) {
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) appendItem(list, names[i]);
  return names.size() > most ? text("{} and {} more", list, names.size() - most) : list;
}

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

std::string plainAscii(std::string_view raw) {
  std::string safe;
  for (const unsigned char byte : raw) {
    if (byte < 0x20 || byte >= 0x7f) {
      safe += text("\\x{:02x}", byte);
    } else {
      safe += static_cast<char>(byte);
    }
  }
  return safe;
}

std::string shortNumber(double value) {
  static constexpr std::string_view kPowers[] = {"", "k", "M", "G", "T", "P", "E"};
  return inThreeDigits(value, kPowers);
}

std::string shortTime(double seconds) {
  static constexpr std::string_view kUnits[] = {"ns", "us", "ms", "s"};
  if (seconds < 60) return inThreeDigits(seconds * 1e9, kUnits);
  const bool hours = seconds >= 3600;
  const double parts = std::floor(hours ? seconds / 60 : seconds);
  return text("{:.0f}{}{:02.0f}{}", std::floor(parts / 60), hours ? 'h' : 'm', std::fmod(parts, 60), hours ? 'm' : 's');
}

std::string counted(uint64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return text("1 {}", one);
  return many.empty() ? text("{} {}s", count, one) : text("{} {}", count, many);
}

}  // namespace braid
