#pragma once

#include "collective/offload.h"

namespace braid::collective {

// Puts one call's work on its CUDA stream: messages through NCCL, and the rest through Braid's kernels.
class StreamMachine : public Machine {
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

 protected:
  cu::Stream stream() const { return stream_; }

 private:
  const NcclCalls& nccl_;
  const Kernels& kernels_;
  Scratch& scratch_;
  cu::Stream stream_;
};

// The same for an all-to-all of one stage, with its messages through the offload engine.
class OffloadMachine final : public StreamMachine {
 public:
  OffloadMachine(const NcclCalls& nccl, const Kernels& kernels, Scratch& scratch, cu::Stream stream, Offload& offload)
      : StreamMachine(nccl, kernels, scratch, stream), offload_(offload) {}

  void exchange(std::span<const Message> messages) override {
    // The engine's own event does not order two branches of one graph.
    if (Cuda::get().captureOf(stream()).graph != nullptr) scratch(0);
    offload_.exchange(messages, stream());
    hasExchanged_ = true;
  }
  // A rank with nothing to send or receive must still signal.
  void finish() {
    if (!hasExchanged_) exchange({});
  }

 private:
  Offload& offload_;
  bool hasExchanged_ = false;
};

}  // namespace braid::collective
