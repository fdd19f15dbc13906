// braid-fuzz --target=NAME [--seeds=FOLDER] [LIBFUZZER-ARGUMENT...], or --list
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <span>

#include "target.h"

namespace {

const braid::fuzz::Target* chosen = nullptr;

// libFuzzer passes over what starts with two dashes.
std::string valueOf(std::span<char*> arguments, std::string_view flag) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) return std::string(argument.substr(flag.size()));
  }
  return "";
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, *count);
  if (std::string_view(arguments.back()) == "--list") {
    for (const auto* target : braid::fuzz::kTargets) std::cout << target->name << '\n';
    std::exit(0);
  }
  chosen = &braid::fuzz::targetNamed(valueOf(arguments, "--target="));
  const std::string folder = valueOf(arguments, "--seeds=");
  if (folder.empty()) return 0;
  int number = 0;
  for (const auto& seed : chosen->seeds()) {
    std::ofstream file(folder + "/seed-" + std::to_string(++number), std::ios::binary);
    braid::fuzz::require((file << seed.input).flush().good(), "the seeds can be written to " + folder);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  chosen->run({bytes, size});
  return 0;
}
