// The program's NCCL communicators, as far as Braid has to do with them. Any thread may use it.
#pragma once

#include <map>
#include <mutex>

#include "collective/router.h"

namespace braid::collective {

class Roster {
 public:
  struct Entry {
    std::shared_ptr<Attachment> attachment;  // null unless a router or the C API uses the communicator
    std::shared_ptr<Router> router;
    bool isAdmitted = false;
  };

  static Roster& get();

  // Whether new communicators get a router. That must be alike on all ranks.
  bool routes() const { return routes_; }
  void setRouting(bool routes) { routes_ = routes; }

  // For a blocking communicator that all its ranks have seen being made. The router may be null.
  void admit(ncclComm* comm, std::shared_ptr<Router> router);
  std::shared_ptr<Attachment> attach(ncclComm* comm);
  // What it returns outlives an abort from another thread.
  Entry find(ncclComm* comm) const;
  // Before NCCL frees the communicator, whose address may then be used again. Returns what can go with it.
  std::shared_ptr<void> take(ncclComm* comm);

 private:
  struct Record {
    std::weak_ptr<Attachment> attachment;
    std::shared_ptr<Router> router;
    bool isAdmitted = false;
  };

  std::atomic<bool> routes_{false};
  mutable std::mutex mutex_;
  std::map<ncclComm*, Record> records_;
  std::vector<std::shared_ptr<Router>> aborted_;  // until this process has aborted its other ranks of them too
};

}  // namespace braid::collective
