// The memory that the two directions with one peer work on.
#pragma once

#include <map>

#include "common/brief_lock.h"
#include "net/rma/wire.h"
#include "net/staging/window_copier.h"

namespace braid::rma {

using CopyTicket = gpu::WindowCopier::Ticket;

// Pinned room for chunks between the GPU and a connection. A group's peers share it.
class SlotPool {
 public:
  explicit SlotPool(size_t slots) : pages_(slots * kChunkBytes) {
    for (size_t slot = slots; slot-- > 0;) free_.push_back(pages_.data() + slot * kChunkBytes);
  }

  std::span<std::byte> all() const { return pages_.all(); }
  // Null if none is free.
  std::byte* take() {
    const std::lock_guard lock(lock_);
    if (free_.empty()) return nullptr;
    std::byte* const slot = free_.back();
    free_.pop_back();
    return slot;
  }
  void giveBack(std::byte* slot) {
    const std::lock_guard lock(lock_);
    if (slot != nullptr) free_.push_back(slot);
  }

 private:
  const MappedPages pages_;
  BriefLock lock_;
  std::vector<std::byte*> free_;
};

// A group's means to reach GPU windows without a NIC.
//
// A chunk is announced only once it has its outbound slot. So one that holds an inbound slot is sure to come, and no
// two ranks can wait for each other's slots.
struct GpuPath {
  GpuPath(std::shared_ptr<gpu::WindowCopier> shared, size_t slots, std::span<std::byte> batches)
      : copier(std::move(shared)),
        outbound(slots),
        inbound(slots),
        pinned{copier->pin(outbound.all()), copier->pin(inbound.all()), copier->pin(batches)} {}

  const std::shared_ptr<gpu::WindowCopier> copier;
  SlotPool outbound;
  SlotPool inbound;
  const std::array<std::shared_ptr<void>, 3> pinned;
};

// Something that each of a peer's two connections has.
struct Registrations {
  Memory* out = nullptr;
  Memory* in = nullptr;
};

struct LocalWindow {
  WindowMemory memory;
  // GPU memory that has none is staged: the GpuPath copies it.
  Registrations registered;
  bool hasGpuPath = false;
  RouteMask announced = 0;  // the routes whose keys the peer has been given
};

[[noreturn]] inline void throwUnknownWindow(WindowId id, int rank) {
  throw Error(Fault::kUsage, "window {} is no longer registered on rank {}; deregister it only after its last use", id,
              rank);
}

struct LinkMemory {
  // Throws unless there is such a window, and it holds the bytes.
  LocalWindow& holding(WindowAddress place, uint64_t bytes) {
    const auto found = windows.find(place.window);
    if (found == windows.end()) throwUnknownWindow(place.window, rank);
    requireWithin(place, bytes, found->second.memory.bytes, rank);
    return found->second;
  }
  bool finished(CopyTicket ticket) const { return ticket.number == 0 || gpu->copier->finished(ticket); }

  int rank = 0;
  int peer = 0;
  std::map<WindowId, LocalWindow> windows;
  WindowId newest = 0;  // that has ever been among them
  GpuPath* gpu = nullptr;
  Registrations slots;
};

}  // namespace braid::rma
