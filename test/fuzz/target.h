// What a fuzz target is. libFuzzer and the replay in the ordinary tests run the same ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace braid::fuzz {

struct Seed {
  std::string input;
  std::string outcome;  // part of what the run returns, so that a seed cannot stop short unnoticed
};

struct Target {
  std::string_view name;
  // Returns how far the input got. Only a fault in Braid throws or aborts.
  std::string (*run)(std::string_view input);
  std::vector<Seed> (*seeds)();
};

extern const Target kMessages, kHandshake, kTcp, kVerbs, kProfile, kRules, kCounters, kSnapshots, kTraces, kIncidents,
    kLaunch, kMsccl, kChakra;

inline constexpr std::array kTargets{&kMessages,  &kHandshake, &kTcp,       &kVerbs,  &kProfile, &kRules, &kCounters,
                                     &kSnapshots, &kTraces,    &kIncidents, &kLaunch, &kMsccl,   &kChakra};

// Aborts if there is none.
const Target& targetNamed(std::string_view name);

// Aborts, as the sanitizers do.
void require(bool holds, std::string_view property);
// No control characters, and nothing but UTF-8.
void requireText(std::string_view line);

// Takes values off the front of an input. Past its end they are 0.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  uint8_t byte() { return take<uint8_t>(); }
  // Its length comes first.
  std::string_view piece() { return bytes(byte()); }

  std::string_view bytes(size_t most) {
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <typename T>
  T take() {
    T value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
};

// For seeds: the values' bytes in a row.
template <typename... T>
std::string packed(const T&... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof values) + ...);
}

inline std::string pieceOf(const std::string& bytes) { return static_cast<char>(bytes.size()) + bytes; }

}  // namespace braid::fuzz
