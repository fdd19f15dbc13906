// The order in which an upload must store its bytes, so that a kernel never sees a flag before its data.
//
// An LL line is 16 bytes: data, flag, data, flag. An LL128 line is 120 bytes of data and a flag of 8. NCCL doesn't name
// a message's protocol, but all of its flags are equal, so the content rules protocols out.
#pragma once

#include <cstddef>
#include <span>

namespace braid::gpu {

constexpr size_t kLongestLine = 128;

// `width` bytes at `offset` of every `pitch`.
struct Stripe {
  size_t offset;
  size_t width;
  size_t pitch;
};

// The stripes to store, one after the other, before a plain copy of everything brings the remaining flags.
// `piece` starts a line, and is part of an upload of `uploadBytes`.
std::span<const Stripe> stripesBeforeFlags(std::span<const std::byte> piece, size_t uploadBytes);

}  // namespace braid::gpu
