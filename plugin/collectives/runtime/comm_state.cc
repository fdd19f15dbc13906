#include "collectives/runtime/comm_state.h"

#include <utility>

#include "nccl/common.h"

namespace braid::collective {

CommState::CommState(ncclComm* comm, bool mixesGraphs)
    : nccl_(comm, aborted_), cuda_(Cuda::get()), context_(cuda_, nccl_.device()) {
  const gpu::InContext current = inContext();
  order_.emplace(cuda_, mixesGraphs);
}

CommState::~CommState() {
  const gpu::InContext current = inContext();
  order_.reset();
}

void CommState::leaveOnceLaunched(std::vector<cu::Stream> streams) {
  const std::lock_guard lock(mutex_);
  launchingOn_ = std::move(streams);
}

void CommState::awaitLaunch() {
  nccl_.settle(ncclInProgress);
  int state = ncclSuccess;
  asyncError(&state);
}

void CommState::awaitAll() const {
  const gpu::InContext current = inContext();
  order_->awaitAll();
}

int CommState::asyncError(int* state) {
  const std::lock_guard lock(mutex_);
  const int result = nccl_.asyncError(state);
  if (result != ncclSuccess || *state != ncclSuccess) return result;
  if (!launchingOn_.empty()) {
    const std::vector<cu::Stream> streams = std::exchange(launchingOn_, {});
    const gpu::InContext current = inContext();
    order_->enterAll(streams);
    order_->leaveAll(streams);
  }
  // An abort is the program's answer to the error, and NCCL goes on to split or shrink a revoked communicator.
  if (!aborted_) *state = error_;
  return ncclSuccess;
}

}  // namespace braid::collective
