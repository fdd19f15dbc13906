// What all of Braid's users of one NCCL communicator share: its order on the GPU, its abort and its asynchronous error.
#pragma once

#include <mutex>

#include "collectives/runtime/nccl_library.h"
#include "collectives/runtime/stream_order.h"
#include "common/cuda/context.h"

namespace braid::collective {

class CommState {
 public:
  CommState(ncclComm* comm, bool mixesGraphs);
  ~CommState();
  CommState(const CommState&) = delete;
  CommState& operator=(const CommState&) = delete;

  const NcclCalls& nccl() const { return nccl_; }
  const Cuda& cuda() const { return cuda_; }
  [[nodiscard]] gpu::InContext inContext() const { return {cuda_, context_.get()}; }
  StreamOrder& order() { return *order_; }

  // A non-blocking communicator launches some time after the call. This leaves the order once NCCL is seen to have.
  void leaveOnceLaunched(std::vector<cu::Stream> streams);
  void awaitLaunch();
  // Blocks until all its work has ended.
  void awaitAll() const;

  // Any thread may call the rest.
  // Equal on all ranks of the communicator, and on no other, once they have met.
  uint64_t world() const { return world_; }
  void setWorld(uint64_t world) { world_ = world; }
  void abort() { aborted_ = true; }
  bool isAborted() const { return aborted_; }
  void fail(const Error& error) { error_ = ncclResultOf(error); }
  // As ncclCommGetAsyncError, with Braid's errors too.
  int asyncError(int* state);

 private:
  std::atomic<bool> aborted_{false};
  std::atomic<int> error_{0};
  std::atomic<uint64_t> world_{0};
  NcclCalls nccl_;
  const Cuda& cuda_;
  PrimaryContext context_;
  std::optional<StreamOrder> order_;
  std::mutex mutex_;
  std::vector<cu::Stream> launchingOn_;
};

}  // namespace braid::collective
