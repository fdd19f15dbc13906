// fuzz-replay TARGET [FILE...]: runs a target's seeds, each also cut short, and then the files.
#include <cstdio>
#include <fstream>
#include <iterator>

#include "target.h"

int main(int count, char** arguments) {
  using namespace braid::fuzz;
  const Target& target = targetNamed(count > 1 ? arguments[1] : "");
  int number = 0;
  bool allArrived = true;
  for (const Seed& seed : target.seeds()) {
    const std::string outcome = target.run(seed.input);
    std::printf("seed %d: %s\n", ++number, outcome.c_str());
    if (outcome.find(seed.outcome) == std::string::npos) {
      std::printf("  FAILED: expected %s\n", seed.outcome.c_str());
      allArrived = false;
    }
    target.run(seed.input.substr(0, seed.input.size() / 2));
  }
  for (int i = 2; i < count; ++i) {
    std::ifstream file(arguments[i], std::ios::binary);
    require(file.is_open(), std::string(arguments[i]) + " can be read");
    std::printf("%s: %s\n", arguments[i], target.run(std::string(std::istreambuf_iterator(file), {})).c_str());
  }
  return allArrived ? 0 : 1;
}
