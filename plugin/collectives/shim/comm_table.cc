#include "collectives/shim/comm_table.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/fingerprint.h"
#include "common/text.h"

namespace braid::collective {
namespace {

constexpr int kUnset = INT_MIN;

// How an ncclConfig_t begins. That of an older program ends sooner.
struct CommConfig {
  size_t size = 0;
  unsigned magic = 0;
  unsigned version = 0;
  int blocking = kUnset;
  std::array<int, 5> beforeSplitShare{};
  int splitShare = kUnset;
  std::array<int, 5> beforeShrinkShare{};
  int shrinkShare = kUnset;
  std::array<int, 3> beforeGraphUsageMode{};
  int graphUsageMode = kUnset;
};
static_assert(offsetof(CommConfig, splitShare) == 40 && offsetof(CommConfig, graphUsageMode) == 80);

// NCCL lets its variable overrule the configuration, and has by now filled that from nccl.conf.
bool isOn(const char* variable, bool configured) {
  const char* const forced = std::getenv(variable);
  return forced != nullptr && *forced != '\0' ? std::strtoll(forced, nullptr, 0) != 0 : configured;
}

uint64_t newAbortFlag() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

CommOrigin CommOrigin::ofRoot(std::string_view id, const void* config) {
  constexpr int kGraphsAndStreams = 2;
  CommConfig given;
  if (config != nullptr) {
    std::memcpy(static_cast<void*>(&given), config, std::min(*static_cast<const size_t*>(config), sizeof given));
  }
  const bool mixes = given.graphUsageMode == kUnset || given.graphUsageMode == kGraphsAndStreams;
  return {.name = fingerprint(id),
          .abortFlag = newAbortFlag(),
          .isBlocking = given.blocking != 0 && isOn("NCCL_COMM_BLOCKING", true),
          .sharesWithSplits = isOn("NCCL_COMM_SPLIT_SHARE_RESOURCES", given.splitShare == 1),
          .sharesWithShrinks = isOn("NCCL_COMM_SHRINK_SHARE_RESOURCES", given.shrinkShare == 1),
          .mixesGraphs = isOn("NCCL_GRAPH_MIXING_SUPPORT", mixes)};
}

// Only splits are counted, since the ranks that a shrink leaves out do not call it.
CommOrigin CommOrigin::ofSplit(const void* config) {
  ++splits;
  return ofChild(config, sharesWithSplits);
}

CommOrigin CommOrigin::ofShrink(const void* config, bool aborts) const {
  return ofChild(config, sharesWithShrinks && !aborts);
}

CommOrigin CommOrigin::ofChild(const void* config, bool shares) const {
  CommOrigin child = config != nullptr ? ofRoot({}, config) : *this;
  child.name = fingerprint(text("{}/{}", name, splits));
  child.sharesWithParent = shares;
  child.abortFlag = shares ? abortFlag : newAbortFlag();
  child.splits = 0;
  return child;
}

void PendingChild::awaitRanks(ncclComm* child, bool sharesAbortFlag, const std::function<void()>& wait) {
  std::unique_lock lock(mutex_);
  child_ = child;
  sharesAbortFlag_ = sharesAbortFlag;
  const bool isTooLate = isInterrupted_;
  lock.unlock();
  try {
    if (!isTooLate) wait();
  } catch (...) {
    endWait();
    throw;
  }
  endWait();
}

void PendingChild::endWait() {
  const std::lock_guard lock(mutex_);
  child_ = nullptr;
  if (revoker_.joinable()) revoker_.join();
  if (!isInterrupted_) return;
  throw Error(Fault::kUsage, "the parent was aborted or revoked while its child was being made; abort the child");
}

// A revoke ends NCCL's waits, on the host and on the GPU, and unlike an abort it frees nothing under the waiting
// thread.
void PendingChild::interrupt(bool parentIsAborted) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(isInterrupted_, true) || child_ == nullptr) return;
  if (const std::shared_ptr<CommState> commState = CommTable::get().find(child_).commState) commState->abort();
  // The parent's abort sets a shared flag for good, which the end of a revoke would clear.
  if (parentIsAborted && sharesAbortFlag_) return;
  // The caller may be in a group, which would put the revoke off, and the revoke may wait behind the parent's kernels.
  revoker_ = std::jthread([child = child_] {
    static NcclFunction revoke("ncclCommRevoke");
    if (findNcclFunction(revoke.name()) != nullptr) revoke(child, 0);
  });
}

CommTable& CommTable::get() {
  static auto* const kTable = new CommTable;  // never destroyed: at exit, CUDA may be gone
  return *kTable;
}

void CommTable::admit(ncclComm* comm, const CommOrigin& origin) {
  const std::lock_guard lock(mutex_);
  records_[comm].origin = origin;
}

void CommTable::setRouter(ncclComm* comm, std::shared_ptr<Router> router) {
  const std::lock_guard lock(mutex_);
  // One that is not active stays only because freeing its memory would wait for the whole GPU.
  if (router && !router->isActive()) records_[comm].commState.reset();
  records_[comm].router = std::move(router);
}

std::optional<CommOrigin> CommTable::childOf(ncclComm* parent, const std::function<CommOrigin(CommOrigin&)>& descend) {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(parent);
  if (found == records_.end()) return std::nullopt;
  std::optional<CommOrigin>& origin = found->second.origin;
  return origin ? std::optional(descend(*origin)) : std::nullopt;
}

std::optional<CommOrigin> CommTable::originOf(ncclComm* comm) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(comm);
  return found != records_.end() ? found->second.origin : std::nullopt;
}

std::shared_ptr<PendingChild> CommTable::expectChild(ncclComm* parent) {
  auto child = std::make_shared<PendingChild>();
  const std::lock_guard lock(mutex_);
  if (const auto found = records_.find(parent); found != records_.end()) {
    std::erase_if(found->second.pendingChildren, [](const auto& earlier) { return earlier.expired(); });
    found->second.pendingChildren.push_back(child);
  }
  return child;
}

void CommTable::interruptChildren(ncclComm* parent, bool parentIsAborted) {
  std::unique_lock lock(mutex_);
  const auto found = records_.find(parent);
  if (found == records_.end()) return;
  const auto children = std::exchange(found->second.pendingChildren, {});
  lock.unlock();
  for (const std::weak_ptr<PendingChild>& pending : children) {
    if (const std::shared_ptr<PendingChild> child = pending.lock()) child->interrupt(parentIsAborted);
  }
}

void CommTable::abortWithSharers(ncclComm* comm) {
  const std::optional<CommOrigin> own = originOf(comm);
  std::vector<std::shared_ptr<CommState>> held;  // so that none is destroyed under the lock
  const std::lock_guard lock(mutex_);
  for (const auto& [other, record] : records_) {
    if (other != comm && !(own && record.origin && record.origin->abortFlag == own->abortFlag)) continue;
    if (const auto& commState = held.emplace_back(record.commState.lock())) commState->abort();
  }
}

std::shared_ptr<CommState> CommTable::attach(ncclComm* comm) {
  if (std::shared_ptr<CommState> known = find(comm).commState) return known;
  const bool mixesGraphs = originOf(comm).value_or(CommOrigin::ofRoot({}, nullptr)).mixesGraphs;
  auto commState = std::make_shared<CommState>(comm, mixesGraphs);  // outside the lock, since CUDA's calls may wait
  const std::lock_guard lock(mutex_);
  records_[comm].commState = commState;
  return commState;
}

CommTable::Entry CommTable::find(ncclComm* comm) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(comm);
  if (found == records_.end()) return {};
  const std::shared_ptr<Router>& router = found->second.router;
  return {found->second.commState.lock(), router && router->isActive() ? router : nullptr};
}

// As in NCCL, an abort frees nothing while another of the process's GPUs may still be waiting for this one.
std::shared_ptr<void> CommTable::take(ncclComm* comm) {
  const auto going = std::make_shared<std::vector<std::shared_ptr<Router>>>();
  const std::lock_guard lock(mutex_);
  const auto node = records_.extract(comm);
  if (!node || !node.mapped().router) return nullptr;
  const std::shared_ptr<Router>& router = node.mapped().router;
  (router->commState().isAborted() ? aborted_ : *going).push_back(router);
  std::erase_if(aborted_, [&](const std::shared_ptr<Router>& aborted) {
    const bool hasSibling = std::ranges::any_of(records_, [&](const auto& other) {
      return other.second.router && other.second.router->commState().world() == aborted->commState().world();
    });
    if (!hasSibling) going->push_back(aborted);
    return !hasSibling;
  });
  return going;
}

}  // namespace braid::collective
