// For writers of formats that allow nothing but UTF-8.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "common/utf8.h"

namespace braid::tuner {

// Each byte that is not part of a character becomes U+FFFD.
inline std::string validUtf8(std::string_view raw) {
  std::string valid;
  while (!raw.empty()) {
    const size_t length = characterLength(raw);
    valid += length == 0 ? "\ufffd" : raw.substr(0, length);
    raw.remove_prefix(std::max<size_t>(length, 1));
  }
  return valid;
}

}  // namespace braid::tuner
