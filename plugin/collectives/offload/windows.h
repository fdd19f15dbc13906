// The memory that peers may write. A program knows a window by a small number, which all ranks share and use again.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "braid/trigger.h"
#include "common/one_sided.h"

namespace braid::offload {

// The engine's own windows have these ids. Those of the program follow.
enum OwnWindow : rma::WindowId { kSignalsWindow, kRingsWindow, kPlanesWindow, kOwnWindows };

struct NumberedAddress {
  uint32_t number;
  uint64_t offset;
};

// Throws what the group has returned.
// One thread adds and removes, and any may look. What is still there at the end goes with the group.
class WindowTable {
 public:
  explicit WindowTable(rma::OneSided& group) : group_(group) {}

  // Throws unless it is registered.
  void require(int number) const;
  uint32_t vacancy() const;
  // All ranks call this before each add(), which may then fail on some.
  void nextId() { ++id_; }
  // `sizes` are by rank.
  void add(uint32_t number, const rma::WindowMemory& memory, std::vector<uint64_t> sizes);
  // Hides it. Once no worker can still be looking at it, `release` may follow.
  void withdraw(uint32_t number) { visible_[number] = nullptr; }
  void release(uint32_t number);

  // Throws unless there is such a window, and on `rank` it holds the bytes.
  rma::WindowAddress resolve(NumberedAddress place, uint64_t bytes, int rank) const;

 private:
  struct Window {
    rma::WindowId id;
    std::vector<uint64_t> sizes;
  };

  rma::OneSided& group_;
  rma::WindowId id_ = kOwnWindows;
  std::array<std::unique_ptr<Window>, trigger::kWindows> owned_;
  std::array<std::atomic<const Window*>, trigger::kWindows> visible_{};
};

}  // namespace braid::offload
