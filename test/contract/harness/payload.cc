#include "harness/payload.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace braid::contract {
namespace {

// A prime, so that no two slices of a message are alike. Copies and comparisons stay quick under sanitizers.
constexpr size_t kPeriod = 65'521;
constexpr std::byte kBlank{0xee};

// Two periods, so that a whole one can start anywhere in the first.
const std::vector<std::byte>& noise() {
  static const std::vector<std::byte> bytes = [] {
    std::vector<std::byte> made(2 * kPeriod);
    std::minstd_rand random;
    for (size_t i = 0; i < kPeriod; ++i) made[i] = made[i + kPeriod] = static_cast<std::byte>(random() % 0xe0 + 1);
    return made;
  }();
  return bytes;
}

const std::byte* periodOf(size_t message) { return &noise()[message * 7919 % kPeriod]; }

}  // namespace

void fill(const Span& span, size_t message) {
  for (size_t at = 0; at < span.size; at += kPeriod) {
    std::memcpy(span.data + at, periodOf(message), std::min(kPeriod, span.size - at));
  }
}

testing::AssertionResult holds(const Span& span, size_t message) {
  const std::byte* expected = periodOf(message);
  for (size_t at = 0; at < span.size; at += kPeriod) {
    const size_t length = std::min(kPeriod, span.size - at);
    if (std::memcmp(span.data + at, expected, length) == 0) continue;
    const std::byte* wrong = std::mismatch(expected, expected + length, span.data + at).second;
    return testing::AssertionFailure() << "message " << message << " of " << span.size << " bytes "
                                       << (*wrong == kBlank ? "is missing" : "is wrong") << " at " << wrong - span.data;
  }
  return testing::AssertionSuccess();
}

void blank(const Span& span) { std::memset(span.data, static_cast<int>(kBlank), span.size); }

testing::AssertionResult isBlank(const Span& span) {
  if (span.size == 0 || (*span.data == kBlank && std::memcmp(span.data, span.data + 1, span.size - 1) == 0)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "something wrote to " << span.size << " bytes that it had to leave alone";
}

}  // namespace braid::contract
