// One rank's part of --schedule at one size, on host memory: its data, its run and the check of its result.
#pragma once

#include "cli/bench/pattern.h"
#include "cli/bench/proxy.h"
#include "collective/executor.h"

namespace braid::bench {

// The scratch lies at the start of the memory. Each iteration of a burst then has a slot for its input and output.
class Replay {
 public:
  Replay(const Options& options, const collective::Routine& routine, size_t peerBytes);

  size_t bytesFor(int slots) const { return scratchBytes_ + slots * (inputBytes_ + outputBytes_); }

  void prepare(std::span<std::byte> memory, int slot, uint64_t iteration) const;
  // The proxy must have `memory` as both of its buffers.
  void run(std::span<std::byte> memory, int slot, Proxy& proxy, const OnArrival& onArrival) const;
  Pattern::Damage check(std::span<std::byte> memory, int slot, uint64_t iteration) const;

 private:
  std::span<std::byte> inputOf(std::span<std::byte> memory, int slot) const;
  std::span<std::byte> outputOf(std::span<std::byte> memory, int slot) const;
  std::vector<std::byte> expected(uint64_t iteration) const;

  const Options& options_;
  const collective::Routine& routine_;
  size_t peerBytes_;
  size_t blockBytes_ = 0;
  size_t inputBytes_ = 0;
  size_t outputBytes_ = 0;
  size_t scratchBytes_ = 0;
};

}  // namespace braid::bench
