#include "target.h"

#include <cstdio>
#include <cstdlib>

#include "common/text.h"

namespace braid::fuzz {

const Target& targetNamed(std::string_view name) {
  for (const Target* target : kTargets) {
    if (target->name == name) return *target;
  }
  require(false, "the target has one of the names that `braid-fuzz --list` prints");
  std::abort();
}

void require(bool holds, std::string_view property) {
  if (holds) return;
  std::fprintf(stderr, "It does not hold that %s\n", printable(property).c_str());
  std::abort();
}

void requireText(std::string_view line) {
  const bool hasControl = std::ranges::any_of(line, [](unsigned char byte) { return byte < ' '; });
  if (hasControl || printable(line) != line) require(false, text("this is plain text: {}", line));
}

}  // namespace braid::fuzz
