#include "collectives/offload/windows.h"

#include "common/error.h"

namespace braid::offload {
namespace {

Error unknownWindow(int64_t number) {
  return Error(Fault::kUsage, "window {} is not registered; register it first", number);
}

}  // namespace

void WindowTable::require(int number) const {
  if (number < 0 || number >= trigger::kWindows || owned_[number] == nullptr) throw unknownWindow(number);
}

uint32_t WindowTable::vacancy() const {
  for (int number = 0; number < trigger::kWindows; ++number) {
    if (owned_[number] == nullptr) return number;
  }
  throw Error(Fault::kUsage, "all {} windows are in use; deregister one, or join some", trigger::kWindows);
}

void WindowTable::add(uint32_t number, const BufferRange& region, std::vector<WindowExtent> extents) {
  owned_[number] =
      std::make_unique<RmaWindow>(RmaWindow{region.data, std::move(extents), mesh_.registerMemory(region)});
  visible_[number] = owned_[number].get();
}

void WindowTable::release(uint32_t number) {
  if (const std::unique_ptr<RmaWindow> window = std::move(owned_[number]))
    mesh_.deregisterMemory(window->registrations);
}

const RmaWindow& WindowTable::holding(WindowAddress place, uint64_t bytes, int rank) const {
  const RmaWindow* const window = place.window < visible_.size() ? visible_[place.window].load() : nullptr;
  if (window == nullptr) throw unknownWindow(place.window);
  const uint64_t size = window->extents[rank].bytes;
  if (place.offset <= size && bytes <= size - place.offset) return *window;
  throw Error(Fault::kUsage, "{} bytes at {} lie outside window {}, which has {} on rank {}; mend the put", bytes,
              place.offset, place.window, size, rank);
}

}  // namespace braid::offload
