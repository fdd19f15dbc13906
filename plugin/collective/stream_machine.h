#pragma once

#include "collective/kernels.h"
#include "collective/nccl_library.h"
#include "collective/scratch.h"

namespace braid::collective {

// Puts one call's work on its CUDA stream: messages through NCCL, and the rest through Braid's kernels.
class StreamMachine final : public Machine {
 public:
  StreamMachine(const NcclCalls& nccl, const Kernels& kernels, Scratch& scratch, cu::Stream stream)
      : nccl_(nccl), kernels_(kernels), scratch_(scratch), stream_(stream) {}
  ~StreamMachine() override { scratch_.release(); }
  StreamMachine(const StreamMachine&) = delete;
  StreamMachine& operator=(const StreamMachine&) = delete;

  std::byte* scratch(size_t bytes) override { return scratch_.acquire(bytes, stream_); }
  void copy(std::span<const Piece> pieces) override { kernels_.copy(pieces, stream_); }
  void sum(std::span<const Piece> pieces, Type type) override { kernels_.sum(pieces, type, stream_); }
  void exchange(std::span<const Message> messages) override { nccl_.exchange(messages, stream_); }

 private:
  const NcclCalls& nccl_;
  const Kernels& kernels_;
  Scratch& scratch_;
  cu::Stream stream_;
};

}  // namespace braid::collective
