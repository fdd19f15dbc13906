#include "bench/options.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "bench/text.h"

namespace braid::bench {

std::string Options::shared() const {
  return formatted("-b {} -e {} -f {} -n {} -w {} --buffer {} --channels {} --window {} --chunk {}{}{}{}{}", minBytes,
                   maxBytes, factor, iterations, warmups, bufferBytes, channels, window, chunkBytes,
                   fixedChunk ? " --fixed-chunk" : "", oneWay ? " --one-way" : "",
                   durationSeconds > 0 ? formatted(" --duration {}", durationSeconds) : "",
                   progressMs > 0 ? formatted(" --progress {}", progressMs) : "");
}

int parseNumber(std::string_view what, std::string_view text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most) {
    throw UsageError(formatted("{} is '{}'; it must be a number from {} to {}", what, text, least, most));
  }
  return value;
}

size_t parseSize(std::string_view flag, const std::string& text) {
  constexpr double kLargest = 0x1p40;
  double value = 0;
  const char* const end = text.data() + text.size();
  auto [next, error] = std::from_chars(text.data(), end, value, std::chars_format::fixed);
  if (next != end) {
    const size_t unit = std::string_view("KMG").find(static_cast<char>(std::toupper(static_cast<uint8_t>(*next))));
    if (unit != std::string_view::npos) {
      value = std::ldexp(value, 10 * static_cast<int>(unit + 1));
      ++next;
    }
  }
  if (error != std::errc() || next != end || std::isnan(value) || value < 1 || value > kLargest) {
    throw UsageError(
        formatted("{}: '{}' is not a size from 1 byte to 1024G; write it like 4096, 64K, 16M or 1G", flag, text));
  }
  return static_cast<size_t>(value);
}

RankSetting parseRankSetting(const std::string& text) {
  int rank = -1;
  const size_t nameStart = std::from_chars(text.data(), text.data() + text.size(), rank).ptr - text.data() + 1;
  const size_t equals = text.find('=');
  if (rank < 0 || equals == std::string::npos || text[nameStart - 1] != ':' || equals <= nameStart) {
    throw UsageError(formatted("--rank-env: '{}' is not RANK:NAME=VALUE; write it like 0:NCCL_IB_HCA=mlx5_0", text));
  }
  return {rank, text.substr(nameStart, equals - nameStart), text.substr(equals + 1)};
}

}  // namespace braid::bench
