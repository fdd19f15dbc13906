#pragma once

#include <cstdint>
#include <string_view>

namespace braid {

// FNV-1a: equal on every host and in every build, which std::hash is not. It shows mistakes, not forgeries.
constexpr uint64_t fingerprint(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

static_assert(fingerprint("foobar") == 0x85944171f73967e8);

}  // namespace braid
