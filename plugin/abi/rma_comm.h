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
  // What the groups from one init share. GIN and host RMA each have their own.
  struct PluginContext {
    explicit PluginContext(int itsClass) : trafficClass(itsClass) {}

    const int trafficClass;
    std::atomic<int> groups{0};
  };

  RmaComm(Engine& engine, int device, std::shared_ptr<PluginContext> context);
  ~RmaComm();
  RmaComm(const RmaComm&) = delete;
  RmaComm& operator=(const RmaComm&) = delete;

  const rma::GroupHandle& handle() const { return group_.handle(); }
  // Host RMA promises that puts land in order.
  void connect(std::span<const rma::GroupHandle> handles, int rank, bool isHostRma, const volatile uint32_t* abortFlag);

  rma::WindowId addWindow(const rma::WindowMemory& memory);
  void removeWindow(rma::WindowId id) { group_.removeWindow(id); }

  // They make one request, which is never null.
  void* post(uint32_t peer, std::optional<rma::Operation> transfer, std::optional<rma::Operation> signal);
  void awaitSent() { group_.awaitSent(); }
  bool test(void* request);
  void progress();
  bool hasFailed() const { return failed_.load(std::memory_order_relaxed); }

 private:
  void servePeers();
  void serveWhileNcclDoesNot();
  void noteFailure(const Error& failure);

  Engine& engine_;
  const std::shared_ptr<PluginContext> context_;
  rma::Group group_;
  std::atomic<rma::WindowId> lastWindow_{0};
  std::atomic<bool> failed_{false};
  bool isHostRma_ = false;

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
