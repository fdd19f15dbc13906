// The bytes that one rank sends to another in one iteration. Data that is stale, shifted or misdelivered never matches.
#pragma once

#include <cstdint>
#include <span>

namespace braid::bench {

class DataPattern {
 public:
  DataPattern(int source, int destination, uint64_t iteration)
      : seed_(mix(mix(iteration + 1) + (static_cast<uint64_t>(source) << 32 | static_cast<uint64_t>(destination)))) {}

  void fill(std::span<uint64_t> words) const {
    for (size_t i = 0; i < words.size(); ++i) words[i] = word(i);
  }

  // Makes every byte wrong, so that one which is never delivered cannot be right by chance.
  // Here and in `check`, `words` may be a part of the pattern that begins at word `first`.
  void poison(std::span<uint64_t> words, size_t first = 0) const {
    for (size_t i = 0; i < words.size(); ++i) words[i] = ~word(first + i);
  }

  struct Mismatch {
    uint64_t bytes = 0;
    size_t firstOffset = 0;
  };

  Mismatch check(std::span<const uint64_t> words, size_t first = 0) const {
    Mismatch mismatch;
    for (size_t i = 0; i < words.size(); ++i) {
      size_t offset = (first + i) * sizeof(uint64_t);
      for (uint64_t difference = words[i] ^ word(first + i); difference != 0; difference >>= 8, ++offset) {
        if ((difference & 0xff) != 0 && mismatch.bytes++ == 0) mismatch.firstOffset = offset;
      }
    }
    return mismatch;
  }

 private:
  // One to one, so no word repeats within a pattern.
  static uint64_t mix(uint64_t value) {
    value *= 0x9e3779b97f4a7c15;
    return value ^ (value >> 32);
  }

  uint64_t word(size_t index) const { return mix(seed_ + index); }

  uint64_t seed_;
};

}  // namespace braid::bench
