// The files of profiles/, embedded in the library.
#pragma once

#include <span>
#include <string_view>

namespace braid::tuner {

struct BuiltinProfile {
  std::string_view name;  // in lower case
  std::string_view content;
};

std::span<const BuiltinProfile> builtinProfiles();

}  // namespace braid::tuner
