#include "machine.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace fakecuda {

FakeMachine& FakeMachine::get() {
  // Never destroyed, since the plugin's threads outlive main.
  static auto* machine = new FakeMachine;
  return *machine;
}

const Allocation* FakeMachine::find(const std::byte* device, size_t size, size_t* offset) const {
  const auto after = memory.upper_bound(device);
  if (after == memory.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  if (offset != nullptr) *offset = device - start;
  return device + size <= start + allocation.size ? &allocation : nullptr;
}

std::byte* FakeMachine::viewOf(const std::byte* device, size_t size) const {
  size_t offset = 0;
  const Allocation* allocation = find(device, size, &offset);
  return allocation != nullptr ? allocation->view + offset : nullptr;
}

bool FakeMachine::holds(const Blocks& blocks, const std::byte* start, size_t size) {
  const auto after = blocks.upper_bound(start);
  return after != blocks.begin() && start + size <= std::prev(after)->first + std::prev(after)->second;
}

void FakeMachine::awaitDevice() {
  controlsChanged.wait(mutex, [&] { return !controls.stalled && !controls.programStalled; });
}

CuResult FakeMachine::perform(const HostCopy& copy) {
  std::byte* target = viewOf(copy.device, copy.extent(copy.devicePitch));
  if (copy.faults || target == nullptr || !isPinned(copy.host, copy.extent(copy.hostPitch))) {
    return kIllegalAddress;
  }
  if (copy.toDevice && (controls.shuffled || controls.watcher)) {
    storeShuffled(copy, target);
    return kSuccess;
  }
  for (size_t row = 0; row < copy.height; ++row) {
    std::byte* device = target + row * copy.devicePitch;
    std::byte* host = copy.host + row * copy.hostPitch;
    std::memcpy(copy.toDevice ? device : host, copy.toDevice ? host : device, copy.width);
  }
  return kSuccess;
}

void FakeMachine::storeShuffled(const HostCopy& copy, std::byte* target) {
  constexpr size_t kWord = 4;
  const size_t wordsInRow = (copy.width + kWord - 1) / kWord;
  std::vector<uint32_t> order(wordsInRow * copy.height);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_);
  for (const uint32_t word : order) {
    const size_t row = word / wordsInRow;
    const size_t column = word % wordsInRow * kWord;
    const size_t offset = row * copy.devicePitch + column;
    const size_t size = std::min(kWord, copy.width - column);
    std::memcpy(target + offset, copy.host + row * copy.hostPitch + column, size);
    if (controls.watcher) controls.watcher(copy.device + offset, size);
  }
}

}  // namespace fakecuda
