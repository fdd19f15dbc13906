// simverbs-fault: breaks and mends the ports of a real-time fabric. See docs/contributing/simulator.md.
#include <cstdio>

#include "board.h"

namespace {

constexpr const char* kUsage = R"(usage: simverbs-fault [--fabric DIR] HOST DEVICE ACTION
  DIR     the fabric's directory; SIMVERBS_FABRIC by default
  HOST    a SIMVERBS_HOST name, a host's number from 1, or all
  DEVICE  simN or all
  ACTION  down, lose, lose-in, lose-out, pause, move-gid=N, or restore
)";

}  // namespace

int main(int count, char** words) try {
  using namespace braid::sim;
  const bool named = count > 1 && std::string_view(words[1]) == "--fabric";
  if (count != (named ? 6 : 4)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  const Order order(words[count - 3], words[count - 2], words[count - 1]);
  Board(named ? words[2] : defaultFabric()).post(order);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "simverbs-fault: %s\n", error.what());
  return 1;
}
