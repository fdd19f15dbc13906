#include "collectives/shim/roster.h"

#include <algorithm>

namespace braid::collective {

Roster& Roster::get() {
  static auto* const kRoster = new Roster;  // never destroyed: at exit, CUDA may be gone
  return *kRoster;
}

void Roster::admit(ncclComm* comm, const Lineage& lineage) {
  const std::lock_guard lock(mutex_);
  records_[comm].lineage = lineage;
}

void Roster::setRouter(ncclComm* comm, std::shared_ptr<Router> router) {
  const std::lock_guard lock(mutex_);
  // One that is not active stays only because freeing its memory would wait for the whole GPU.
  if (router && !router->isActive()) records_[comm].attachment.reset();
  records_[comm].router = std::move(router);
}

std::optional<Lineage> Roster::childOf(ncclComm* parent, const std::function<Lineage(Lineage&)>& descend) {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(parent);
  if (found == records_.end()) return std::nullopt;
  std::optional<Lineage>& lineage = found->second.lineage;
  return lineage ? std::optional(descend(*lineage)) : std::nullopt;
}

std::optional<Lineage> Roster::lineageOf(ncclComm* comm) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(comm);
  return found != records_.end() ? found->second.lineage : std::nullopt;
}

void Roster::abortWithSharers(ncclComm* comm) {
  const std::optional<Lineage> own = lineageOf(comm);
  std::vector<std::shared_ptr<Attachment>> held;  // so that none is destroyed under the lock
  const std::lock_guard lock(mutex_);
  for (const auto& [other, record] : records_) {
    if (other != comm && !(own && record.lineage && record.lineage->abortFlag == own->abortFlag)) continue;
    if (const auto& attachment = held.emplace_back(record.attachment.lock())) attachment->abort();
  }
}

std::shared_ptr<Attachment> Roster::attach(ncclComm* comm) {
  if (std::shared_ptr<Attachment> known = find(comm).attachment) return known;
  const bool mixesGraphs = lineageOf(comm).value_or(Lineage::ofRoot({}, nullptr)).mixesGraphs;
  auto attachment = std::make_shared<Attachment>(comm, mixesGraphs);  // outside the lock, since CUDA's calls may wait
  const std::lock_guard lock(mutex_);
  records_[comm].attachment = attachment;
  return attachment;
}

Roster::Entry Roster::find(ncclComm* comm) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(comm);
  if (found == records_.end()) return {};
  const auto& [attachment, router, lineage] = found->second;
  return {attachment.lock(), router && router->isActive() ? router : nullptr};
}

// As in NCCL, an abort frees nothing while another of the process's GPUs may still be waiting for this one.
std::shared_ptr<void> Roster::take(ncclComm* comm) {
  const auto going = std::make_shared<std::vector<std::shared_ptr<Router>>>();
  const std::lock_guard lock(mutex_);
  const auto node = records_.extract(comm);
  if (!node || !node.mapped().router) return nullptr;
  const std::shared_ptr<Router>& router = node.mapped().router;
  (router->attachment().isAborted() ? aborted_ : *going).push_back(router);
  std::erase_if(aborted_, [&](const std::shared_ptr<Router>& aborted) {
    const bool hasSibling = std::ranges::any_of(records_, [&](const auto& other) {
      return other.second.router && other.second.router->attachment().world() == aborted->attachment().world();
    });
    if (!hasSibling) going->push_back(aborted);
    return !hasSibling;
  });
  return going;
}

}  // namespace braid::collective
