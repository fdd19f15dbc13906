// The program's NCCL communicators, as far as Braid has to do with them. Any thread may use it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>

#include "collectives/shim/router.h"

namespace braid::collective {

// What Braid must know of how an NCCL communicator was made: from which configuration, and from which other one.
struct CommOrigin {
  // `config` is an ncclConfig_t, or null. All ranks have the same `id`.
  static CommOrigin ofRoot(std::string_view id, const void* config);
  CommOrigin ofSplit(const void* config);
  CommOrigin ofShrink(const void* config, bool aborts) const;

  uint64_t name = 0;       // equal on all its ranks, before they have met
  uint64_t abortFlag = 0;  // equal on those of this process that NCCL aborts together
  unsigned splits = 0;
  bool isBlocking = true;
  bool sharesWithParent = false;
  bool sharesWithSplits = false;
  bool sharesWithShrinks = false;
  bool mixesGraphs = true;  // whether NCCL orders a graph's work with that outside it

 private:
  CommOrigin ofChild(const void* config, bool shares) const;
};

// A split or shrink under way. Once NCCL has made the child, Braid waits for the child's other ranks. The program has
// no handle with which to end that wait, so an abort or a revoke of the parent must.
class PendingChild {
 public:
  // Runs `wait`. Throws if it was interrupted before or meanwhile, which leaves the child for the program to abort.
  void awaitRanks(ncclComm* child, bool sharesAbortFlag, const std::function<void()>& wait);
  // For any thread, and it does not block.
  void interrupt(bool parentIsAborted);

 private:
  void endWait();

  std::mutex mutex_;
  ncclComm* child_ = nullptr;  // It is set only during the wait, when the program cannot free it.
  bool sharesAbortFlag_ = false;
  bool isInterrupted_ = false;
  std::jthread revoker_;
};

class CommTable {
 public:
  struct Entry {
    std::shared_ptr<CommState> commState;  // null unless a router or the C API uses the communicator
    std::shared_ptr<Router> router;
  };

  static CommTable& get();

  // Whether new communicators get a router. That must be alike on all ranks.
  bool routes() const { return routes_; }
  void setRouting(bool routes) { routes_ = routes; }

  // For a blocking communicator that all its ranks have seen being made.
  void admit(ncclComm* comm, const CommOrigin& origin);
  void setRouter(ncclComm* comm, std::shared_ptr<Router> router);
  // Empty unless the parent was admitted.
  std::optional<CommOrigin> childOf(ncclComm* parent, const std::function<CommOrigin(CommOrigin&)>& descend);
  // Call it before NCCL's split or shrink, so that no abort goes unseen.
  std::shared_ptr<PendingChild> expectChild(ncclComm* parent);
  void interruptChildren(ncclComm* parent, bool parentIsAborted);
  // Ends Braid's kernels on it, and on those that share its resources, as ncclCommAbort will end NCCL's.
  void abortWithSharers(ncclComm* comm);
  std::shared_ptr<CommState> attach(ncclComm* comm);
  // What it returns outlives an abort from another thread.
  Entry find(ncclComm* comm) const;
  // Before NCCL frees the communicator, whose address may then be used again. Returns what can go with it.
  std::shared_ptr<void> take(ncclComm* comm);

 private:
  struct Record {
    std::weak_ptr<CommState> commState;
    std::shared_ptr<Router> router;
    std::optional<CommOrigin> origin;  // once admitted
    std::vector<std::weak_ptr<PendingChild>> pendingChildren;
  };

  std::optional<CommOrigin> originOf(ncclComm* comm) const;

  std::atomic<bool> routes_{false};
  mutable std::mutex mutex_;
  std::map<ncclComm*, Record> records_;
  std::vector<std::shared_ptr<Router>> aborted_;  // until this process has aborted its other ranks of them too
};

}  // namespace braid::collective
