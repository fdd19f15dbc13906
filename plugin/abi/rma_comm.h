#pragma once

#include <condition_variable>
#include <thread>

#include "net/rma/group.h"

namespace braid::nccl {

// What NCCL holds for a group of its RMA table, and for each of the group's contexts.
//
// All contexts share one order towards a peer, and every signal is strong. One thread makes the data calls, while
// others register windows.
class RmaComm {
 public:
  // Counts the groups of one communicator.
  using Siblings = std::shared_ptr<std::atomic<int>>;

  RmaComm(Engine& engine, int device, Siblings siblings);
  ~RmaComm();
  RmaComm(const RmaComm&) = delete;
  RmaComm& operator=(const RmaComm&) = delete;

  const rma::GroupHandle& handle() const { return group_.handle(); }
  void connect(std::span<const rma::GroupHandle> handles, int rank, const volatile uint32_t* abortFlag);

  rma::WindowId addWindow(const rma::WindowMemory& memory);
  void removeWindow(rma::WindowId id) { group_.removeWindow(id); }

  // Either may be null. They make one request, which never is.
  void* post(uint32_t peer, const rma::Operation* transfer, const rma::Operation* signal);
  bool test(void* request);
  void progress();
  bool hasFailed() const { return failed_.load(std::memory_order_relaxed); }

 private:
  void servePeers();
  void serveWhileNcclDoesNot();
  void noteFailure(const Error& failure);

  Engine& engine_;
  const Siblings siblings_;
  rma::Group group_;
  std::atomic<rma::WindowId> lastWindow_{0};
  std::atomic<bool> failed_{false};

  uint64_t bytes_ = 0;
  uint64_t signals_ = 0;
  size_t untested_ = 0;  // requests
  size_t testsSinceProgress_ = 0;

  std::atomic<bool> polled_{false};
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  std::thread background_;
};

}  // namespace braid::nccl
