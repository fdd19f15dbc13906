#include "machine.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace fakecuda {

Machine& Machine::get() {
  // Never destroyed, since the plugin's threads outlive main.
  static auto* machine = new Machine;
  return *machine;
}

const Allocation* Machine::find(const std::byte* device, size_t size, size_t* offset) const {
  const auto after = memory.upper_bound(device);
  if (after == memory.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  if (offset != nullptr) *offset = device - start;
  return device + size <= start + allocation.size ? &allocation : nullptr;
}

std::byte* Machine::viewOf(const std::byte* device, size_t size) const {
  size_t offset = 0;
  const Allocation* allocation = find(device, size, &offset);
  return allocation != nullptr ? allocation->view + offset : nullptr;
}

bool Machine::isPinned(const std::byte* host, size_t size) const {
  const auto after = pinned.upper_bound(host);
  return after != pinned.begin() && host + size <= std::prev(after)->first + std::prev(after)->second;
}

void Machine::awaitDevice() {
  controlsChanged.wait(mutex, [&] { return !controls.stalled && !controls.programStalled; });
}

Result Machine::advance(Stream& stream, uint64_t count) {
  while (stream.error == kSuccess && stream.done < count) {
    if (isStalled(*stream.context)) return kNotReady;
    stream.error = perform(stream.queue.front());
    stream.queue.pop_front();
    ++stream.done;
  }
  return stream.error;
}

Result Machine::perform(const Transfer& transfer) {
  std::byte* target = viewOf(transfer.device, transfer.extent(transfer.devicePitch));
  if (transfer.faults || target == nullptr || !isPinned(transfer.host, transfer.extent(transfer.hostPitch))) {
    return kIllegalAddress;
  }
  if (transfer.toDevice && (controls.shuffled || controls.watcher)) {
    storeShuffled(transfer, target);
    return kSuccess;
  }
  for (size_t row = 0; row < transfer.height; ++row) {
    std::byte* device = target + row * transfer.devicePitch;
    std::byte* host = transfer.host + row * transfer.hostPitch;
    std::memcpy(transfer.toDevice ? device : host, transfer.toDevice ? host : device, transfer.width);
  }
  return kSuccess;
}

void Machine::storeShuffled(const Transfer& transfer, std::byte* target) {
  constexpr size_t kWord = 4;
  const size_t wordsInRow = (transfer.width + kWord - 1) / kWord;
  std::vector<uint32_t> order(wordsInRow * transfer.height);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_);
  for (const uint32_t word : order) {
    const size_t row = word / wordsInRow;
    const size_t column = word % wordsInRow * kWord;
    const size_t offset = row * transfer.devicePitch + column;
    const size_t size = std::min(kWord, transfer.width - column);
    std::memcpy(target + offset, transfer.host + row * transfer.hostPitch + column, size);
    if (controls.watcher) controls.watcher(transfer.device + offset, size);
  }
}

}  // namespace fakecuda
