// The memory that peers may write. A window has one number on all ranks, and a size of its own on each.
#pragma once

#include <atomic>
#include <memory>

#include "braid/trigger.h"
#include "collectives/offload/mesh.h"

namespace braid::offload {

// The all-to-all's own, beyond those that a trigger can name.
inline constexpr uint32_t kPlanesWindow = trigger::kWindows;

struct WindowAddress {
  uint32_t window;
  uint64_t offset;
};

struct Put {
  WindowAddress to;
  WindowAddress from;
  uint64_t bytes;
};

struct WindowExtent {
  uint64_t bytes;
  bool onGpu;
};

struct RmaWindow {
  std::byte* data;
  std::vector<WindowExtent> extents;      // by rank
  std::vector<HandlePair> registrations;  // by peer
};

// One thread adds and removes, and any may look. What is still there at the end goes with the mesh's connections.
class WindowTable {
 public:
  explicit WindowTable(const Mesh& mesh) : mesh_(mesh) {}

  // Throws unless it is one of the program's.
  void require(int number) const;
  uint32_t vacancy() const;
  void add(uint32_t number, const BufferRange& region, std::vector<WindowExtent> extents);
  // Hides it. Once no worker can still be looking at it, `release` may follow.
  void withdraw(uint32_t number) { visible_[number] = nullptr; }
  void release(uint32_t number);

  // Throws unless there is such a window, and on `rank` it holds the bytes.
  const RmaWindow& holding(WindowAddress place, uint64_t bytes, int rank) const;

 private:
  const Mesh& mesh_;
  std::array<std::unique_ptr<RmaWindow>, kPlanesWindow + 1> owned_;
  std::array<std::atomic<const RmaWindow*>, kPlanesWindow + 1> visible_{};
};

}  // namespace braid::offload
