#include "collective/roster.h"

namespace braid::collective {

Roster& Roster::get() {
  static auto* const kRoster = new Roster;  // never destroyed: at exit, CUDA may be gone
  return *kRoster;
}

void Roster::admit(ncclComm* comm, std::shared_ptr<Router> router) {
  const std::lock_guard lock(mutex_);
  records_[comm].router = std::move(router);
  records_[comm].isAdmitted = true;
}

std::shared_ptr<Attachment> Roster::attach(ncclComm* comm) {
  if (std::shared_ptr<Attachment> known = find(comm).attachment) return known;
  auto attachment = std::make_shared<Attachment>(comm);  // outside the lock, since CUDA's calls may wait
  const std::lock_guard lock(mutex_);
  records_[comm].attachment = attachment;
  return attachment;
}

Roster::Entry Roster::find(ncclComm* comm) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(comm);
  return found == records_.end() ? Entry{} : found->second.entry();
}

Roster::Entry Roster::take(ncclComm* comm) {
  const std::lock_guard lock(mutex_);
  const auto node = records_.extract(comm);
  return node ? node.mapped().entry() : Entry{};
}

}  // namespace braid::collective
