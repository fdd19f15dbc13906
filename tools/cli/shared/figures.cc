#include "cli/shared/figures.h"

#include <cmath>
#include <span>

namespace braid {
namespace {

std::string inThreeDigits(double value, std::span<const std::string_view> units) {
  size_t unit = 0;
  for (; std::abs(value) >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = unit == 0 || std::abs(value) >= 99.95 ? 0 : std::abs(value) >= 9.995 ? 1 : 2;
  return text("{:.{}f}{}", value, decimals, units[unit]);
}

}  // namespace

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
