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

void WindowTable::add(uint32_t number, const rma::WindowMemory& memory, std::vector<uint64_t> sizes) {
  auto window = std::make_unique<Window>(Window{id_, std::move(sizes)});
  rma::check(group_.addWindow(window->id, memory));
  visible_[number] = (owned_[number] = std::move(window)).get();
}

void WindowTable::release(uint32_t number) {
  if (const std::unique_ptr<Window> window = std::move(owned_[number])) group_.removeWindow(window->id);
}

rma::WindowAddress WindowTable::resolve(NumberedAddress place, uint64_t bytes, int rank) const {
  const Window* const window = visible_.at(place.number);
  if (window == nullptr) throw unknownWindow(place.number);
  rma::requireWithin({place.number, place.offset}, bytes, window->sizes[rank], rank);
  return {window->id, place.offset};
}

}  // namespace braid::offload
