// Who a process is, in the counters and in traces.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace braid::telemetry {

// Cut to fit and padded with zeros. It may come from a peer: any bytes at all, to be escaped wherever it is shown.
template <size_t Bytes>
struct Text {
  void set(std::string_view words) {
    std::fill(std::copy_n(words.begin(), std::min(words.size(), Bytes), bytes.begin()), bytes.end(), '\0');
  }
  std::string_view view() const { return {bytes.begin(), std::find(bytes.begin(), bytes.end(), '\0')}; }

  std::array<char, Bytes> bytes{};
};

// Nanoseconds on CLOCK_MONOTONIC. 0 is "never".
using Stamp = int64_t;

inline constexpr int32_t kNoRank = -1;

struct Identity {
  uint64_t process = 0;    // random, and the same in its peers' records
  int32_t pid = 0;         // in its own PID namespace
  int32_t rank = kNoRank;  // as its launcher says, which need not be its rank in any communicator
  Text<64> host;
};

enum class Direction : uint8_t { kSend, kReceive };

static_assert(sizeof(Identity) == 80);

}  // namespace braid::telemetry
