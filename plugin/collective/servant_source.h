// The kernel that stands for an offloaded all-to-all on its stream: one block, which copies what the workers ask for.
//
// It makes its first copies, rings the bell, and then follows a ring of commands until one has no bytes.
#pragma once

#include <array>

#include "collective/executor.h"

namespace braid::collective {

inline constexpr const char* kServantKernel = "serve";
inline constexpr unsigned kServantThreads = 1024;

// In pinned memory, each word on a line of its own.
struct Board {
  alignas(128) uint64_t bell;   // the kernel writes its call here, and the host clears it
  alignas(128) uint64_t done;   // how many commands all kernels have carried out
  alignas(128) uint64_t fault;  // kFailed makes it trap, and kAbandoned return
};

// A Piece, with the ring's lap in the top bit of each word, as in braid/trigger.h.
struct alignas(32) Command {
  uint64_t to;
  uint64_t from;
  uint64_t bytes;
};

// Its one parameter.
struct Orders {
  Board* board;
  const Command* ring;
  uint64_t shift;  // the ring has 1 << shift commands, and at least 64
  uint64_t call;
  uint64_t firstCount;
  std::array<Piece, 32> first;
};

std::string servantSource();

}  // namespace braid::collective
