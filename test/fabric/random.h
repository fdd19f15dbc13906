#pragma once

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace braid::fabric {

// The standard distributions differ between libraries, and a seed should mean the same everywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t below(uint64_t bound) { return engine_() % bound; }
  uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }
  double fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  bool oneIn(uint64_t cases) { return below(cases) == 0; }

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

  // The numbers from 0 up to `count`, shuffled.
  std::vector<int> permutation(int count) {
    std::vector<int> numbers(count);
    for (int i = 0; i < count; ++i) numbers[i] = i;
    shuffle(numbers);
    return numbers;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace braid::fabric
