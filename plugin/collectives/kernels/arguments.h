// What the host and the kernels of kernels.cu share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace braid::collective {

struct MemoryPiece {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
};

// The parameter of the copy and the sums, within CUDA's 4 KiB. Row y of the grid works on piece y.
struct PieceTable {
  static constexpr size_t kSize = 160;

  MemoryPiece pieces[kSize];
};

// In pinned memory, each word on a line of its own.
struct ControlBlock {
  static constexpr uint64_t kAbandoned = 2;

  alignas(128) uint64_t doorbell;  // the kernel writes its call here, and the host clears it
  alignas(128) uint64_t done;      // how many commands all kernels have carried out
  alignas(128) uint64_t fault;     // the engine's; kAbandoned makes the kernel return
};

// A MemoryPiece, with the ring's lap in the top bit of each word, as in braid/trigger.h. One with no bytes ends the
// call.
struct alignas(32) CopyCommand {
  uint64_t to;
  uint64_t from;
  uint64_t bytes;
};

// The parameter of the kernel that stands for an offloaded call.
struct ServeArguments {
  static constexpr unsigned kThreads = 1024;
  static constexpr size_t kMostFirst = 32;

  ControlBlock* control;
  const CopyCommand* ring;
  uint64_t shift;  // the ring has 1 << shift commands, and at least 64
  uint64_t call;
  uint64_t firstCount;
  MemoryPiece first[kMostFirst];  // copied before it rings the doorbell
};

}  // namespace braid::collective
