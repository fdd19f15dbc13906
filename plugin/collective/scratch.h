// A communicator's scratch memory on the GPU. Its context must be current in all calls.
//
// Calls on streams share one arena, in turn. Each captured graph has its own, since it may be launched at any time.
// Nothing is freed before the end: freeing waits for the whole GPU, where a kernel may be waiting for this rank.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <vector>

#include "collective/cuda.h"

namespace braid::collective {

class Scratch {
 public:
  explicit Scratch(const Cuda& cuda) : cuda_(cuda) {}
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // For the work that is put on `stream` between this and `release`. With no bytes, that work only takes its turn.
  std::byte* acquire(size_t bytes, cu::Stream stream);
  void release() noexcept;

 private:
  struct Arena {
    unsigned long long capture = 0;
    // CUDA sets it, from a thread of its own, when the graph is gone. Null for the streams' arena.
    std::shared_ptr<std::atomic<bool>> vacant;
    std::vector<cu::Address> blocks;  // only the last, which is the largest, is handed out
    size_t bytes = 0;
    cu::Event lastUse = nullptr;
    bool used = false;
  };

  Arena& arenaFor(const Capture& capture);
  void tieToGraph(Arena& arena, const Capture& capture) const;
  void grow(Arena& arena, size_t bytes) const;

  const Cuda& cuda_;
  std::list<Arena> arenas_;
  Arena* held_ = nullptr;
  cu::Stream holder_ = nullptr;
};

}  // namespace braid::collective
