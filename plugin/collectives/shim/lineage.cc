#include "collectives/shim/lineage.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "common/fingerprint.h"
#include "common/text.h"

namespace braid::collective {
namespace {

constexpr int kUnset = INT_MIN;

// How an ncclConfig_t begins. That of an older program ends sooner.
struct CommConfig {
  size_t size = 0;
  unsigned magic = 0;
  unsigned version = 0;
  int blocking = kUnset;
  std::array<int, 5> beforeSplitShare{};
  int splitShare = kUnset;
  std::array<int, 5> beforeShrinkShare{};
  int shrinkShare = kUnset;
  std::array<int, 3> beforeGraphUsageMode{};
  int graphUsageMode = kUnset;
};
static_assert(offsetof(CommConfig, splitShare) == 40 && offsetof(CommConfig, graphUsageMode) == 80);

// NCCL lets its variable overrule the configuration, and has by now filled that from nccl.conf.
bool isOn(const char* variable, bool configured) {
  const char* const forced = std::getenv(variable);
  return forced != nullptr && *forced != '\0' ? std::strtoll(forced, nullptr, 0) != 0 : configured;
}

uint64_t newAbortFlag() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

Lineage Lineage::ofRoot(std::string_view id, const void* config) {
  constexpr int kGraphsAndStreams = 2;
  CommConfig given;
  if (config != nullptr) {
    std::memcpy(static_cast<void*>(&given), config, std::min(*static_cast<const size_t*>(config), sizeof given));
  }
  const bool mixes = given.graphUsageMode == kUnset || given.graphUsageMode == kGraphsAndStreams;
  return {.name = fingerprint(id),
          .abortFlag = newAbortFlag(),
          .isBlocking = given.blocking != 0 && isOn("NCCL_COMM_BLOCKING", true),
          .sharesWithSplits = isOn("NCCL_COMM_SPLIT_SHARE_RESOURCES", given.splitShare == 1),
          .sharesWithShrinks = isOn("NCCL_COMM_SHRINK_SHARE_RESOURCES", given.shrinkShare == 1),
          .mixesGraphs = isOn("NCCL_GRAPH_MIXING_SUPPORT", mixes)};
}

// Only splits are counted, since the ranks that a shrink leaves out do not call it.
Lineage Lineage::ofSplit(const void* config) {
  ++splits;
  return ofChild(config, sharesWithSplits);
}

Lineage Lineage::ofShrink(const void* config, bool aborts) const {
  return ofChild(config, sharesWithShrinks && !aborts);
}

Lineage Lineage::ofChild(const void* config, bool shares) const {
  Lineage child = config != nullptr ? ofRoot({}, config) : *this;
  child.name = fingerprint(text("{}/{}", name, splits));
  child.abortFlag = shares ? abortFlag : newAbortFlag();
  child.splits = 0;
  return child;
}

}  // namespace braid::collective
