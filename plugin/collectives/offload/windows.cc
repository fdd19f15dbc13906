#include "collectives/offload/windows.h"

#include "common/error.h"

namespace braid::offload {
namespace {

Error unknownWindow(int64_t number) {
  return Error(Fault::kUsage, "window {} is not registered; register it first", number);
}

}  // namespace

void Windows::require(int number) const {
  if (number < 0 || number >= trigger::kWindows || owned_[number] == nullptr) throw unknownWindow(number);
}

uint32_t Windows::vacancy() const {
  for (int number = 0; number < trigger::kWindows; ++number) {
    if (owned_[number] == nullptr) return number;
  }
  throw Error(Fault::kUsage, "all {} windows are in use; deregister one, or join some", trigger::kWindows);
}

void Windows::add(uint32_t number, const Region& region, std::vector<Extent> extents) {
  owned_[number] = std::make_unique<Window>(Window{region.data, std::move(extents), mesh_.registerMemory(region)});
  visible_[number] = owned_[number].get();
}

void Windows::release(uint32_t number) {
  if (const std::unique_ptr<Window> window = std::move(owned_[number])) mesh_.deregisterMemory(window->registrations);
}

const Window& Windows::holding(Place place, uint64_t bytes, int rank) const {
  const Window* const window = place.window < visible_.size() ? visible_[place.window].load() : nullptr;
  if (window == nullptr) throw unknownWindow(place.window);
  const uint64_t size = window->extents[rank].bytes;
  if (place.offset <= size && bytes <= size - place.offset) return *window;
  throw Error(Fault::kUsage, "{} bytes at {} lie outside window {}, which has {} on rank {}; mend the put", bytes,
              place.offset, place.window, size, rank);
}

}  // namespace braid::offload
