// A libibverbs with one 400 Gbit/s InfiniBand port, whose writes complete at once and move no payload. It is part of
// the program, which takes the library's name so that both plugins find it.
#pragma once

#include <atomic>

namespace braid::cost {

inline constexpr int kPortBytesPerNanosecond = 50;

// Longer writes are taken for payload. Shorter ones are the plugins' own words to each other, and are copied.
inline constexpr unsigned kLongestCopiedWrite = 16 << 10;

// While this is set, polls find nothing.
extern std::atomic<bool> completionsAreHeld;

}  // namespace braid::cost
