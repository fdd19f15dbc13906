#include "tuner/builtin_profiles.h"

namespace braid::tuner {

std::span<const BuiltinProfile> builtinProfiles() {
  static constexpr BuiltinProfile kProfiles[] = {
#include "embedded_profiles.inc"
  };
  return kProfiles;
}

}  // namespace braid::tuner
