#include "net/staging/store_order.h"

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

namespace braid::gpu {
namespace {

constexpr Stripe kLlData{0, 4, 8};
constexpr Stripe kLl128Data{0, 120, kLongestLine};

// LL's last data word in 128 bytes is half of LL128's flag, and LL's other flags are LL128's data.
constexpr auto kDataOfBoth = [] {
  std::array<Stripe, 17> stripes{};
  for (size_t word = 0; word < 15; ++word) stripes[word] = {word * kLlData.pitch, kLlData.width, kLongestLine};
  stripes[15] = kLl128Data;
  stripes[16] = {kLl128Data.width, kLlData.width, kLongestLine};
  return stripes;
}();

// Flags count steps from 1, so LL128's is never 0. LL's wraps to 0 once in 2^32 steps, and a step is no larger than
// this unless NCCL_LL_BUFFSIZE is raised.
constexpr size_t kLlStepBytes = size_t{64} * 1024;

// Whether what lies between the stripes of `data` could be one message's flags.
template <typename Flag>
bool mayBeFlagged(std::span<const std::byte> piece, Stripe data, bool zeroIsFlag) {
  std::optional<Flag> first;
  for (size_t at = data.width; at + sizeof(Flag) <= piece.size(); at += data.pitch) {
    Flag flag = 0;
    std::memcpy(&flag, piece.data() + at, sizeof(flag));
    if (flag != first.value_or(flag) || (flag == 0 && !zeroIsFlag)) return false;
    first = flag;
  }
  return piece.size() > data.width;
}

}  // namespace

std::span<const Stripe> stripesBeforeFlags(std::span<const std::byte> piece, size_t uploadBytes) {
  const bool ll = mayBeFlagged<uint32_t>(piece, kLlData, uploadBytes <= kLlStepBytes);
  const bool ll128 = mayBeFlagged<uint64_t>(piece, kLl128Data, false);
  if (ll && ll128) return kDataOfBoth;
  if (ll) return {&kLlData, 1};
  if (ll128) return {&kLl128Data, 1};
  return {};
}

}  // namespace braid::gpu
