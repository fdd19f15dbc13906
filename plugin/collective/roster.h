// The shim's record of the program's NCCL communicators. It leaves alone any that it has not seen to be blocking.
#pragma once

#include <map>
#include <mutex>

#include "collective/communicator.h"

namespace braid::collective {

class Roster {
 public:
  struct Entry {
    std::atomic<bool> aborted{false};
    std::unique_ptr<Communicator> communicator;  // from the first all-to-all
  };

  void admit(ncclComm* comm) {
    if (comm == nullptr) return;
    const std::lock_guard lock(mutex_);
    entries_[comm] = std::make_shared<Entry>();
  }

  // Null unless it was admitted. The entry outlives an abort from another thread.
  std::shared_ptr<Entry> find(ncclComm* comm) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(comm);
    return found == entries_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Entry> take(ncclComm* comm) {
    const std::lock_guard lock(mutex_);
    auto node = entries_.extract(comm);
    return node ? std::move(node.mapped()) : nullptr;
  }

 private:
  mutable std::mutex mutex_;
  std::map<ncclComm*, std::shared_ptr<Entry>> entries_;
};

}  // namespace braid::collective
