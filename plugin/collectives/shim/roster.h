// The program's NCCL communicators, as far as Braid has to do with them. Any thread may use it.
#pragma once

#include <map>
#include <mutex>

#include "collectives/shim/lineage.h"
#include "collectives/shim/router.h"

namespace braid::collective {

class Roster {
 public:
  struct Entry {
    std::shared_ptr<Attachment> attachment;  // null unless a router or the C API uses the communicator
    std::shared_ptr<Router> router;
  };

  static Roster& get();

  // Whether new communicators get a router. That must be alike on all ranks.
  bool routes() const { return routes_; }
  void setRouting(bool routes) { routes_ = routes; }

  // For a blocking communicator that all its ranks have seen being made.
  void admit(ncclComm* comm, const Lineage& lineage);
  void setRouter(ncclComm* comm, std::shared_ptr<Router> router);
  // Empty unless the parent was admitted.
  std::optional<Lineage> childOf(ncclComm* parent, const std::function<Lineage(Lineage&)>& descend);
  // Ends Braid's kernels on it, and on those that share its resources, as ncclCommAbort will end NCCL's.
  void abortWithSharers(ncclComm* comm);
  std::shared_ptr<Attachment> attach(ncclComm* comm);
  // What it returns outlives an abort from another thread.
  Entry find(ncclComm* comm) const;
  // Before NCCL frees the communicator, whose address may then be used again. Returns what can go with it.
  std::shared_ptr<void> take(ncclComm* comm);

 private:
  struct Record {
    std::weak_ptr<Attachment> attachment;
    std::shared_ptr<Router> router;
    std::optional<Lineage> lineage;  // once admitted
  };

  std::optional<Lineage> lineageOf(ncclComm* comm) const;

  std::atomic<bool> routes_{false};
  mutable std::mutex mutex_;
  std::map<ncclComm*, Record> records_;
  std::vector<std::shared_ptr<Router>> aborted_;  // until this process has aborted its other ranks of them too
};

}  // namespace braid::collective
