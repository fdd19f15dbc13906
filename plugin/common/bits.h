#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace braid {

constexpr uint32_t bit(uint32_t index) { return 1U << index; }
constexpr bool has(uint32_t mask, uint32_t index) { return (mask >> index & 1) != 0; }

constexpr size_t divideUp(size_t a, size_t b) { return (a + b - 1) / b; }

// From the lowest up.
template <typename Visit>
void forEachBit(uint32_t mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<uint32_t>(std::countr_zero(mask)));
}

}  // namespace braid
