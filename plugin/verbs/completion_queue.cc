#include "verbs/completion_queue.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "base/error.h"

namespace braid::verbs {
namespace {

// Drivers add one and round up to a power of two. This takes 1 MiB.
constexpr int kEntries = (1 << 14) - 1;

// Receives are replaced this many to a doorbell.
constexpr uint32_t kRefill = 32;

// A connection that has anything open is read at least at every tick.
constexpr size_t kMostUnread = 1 << 18;

}  // namespace

CompletionQueue::CompletionQueue(const Nic& nic)
    : quarter_((std::min(kEntries, nic.limits().max_cqe) + 1) / 4), unused_(nic.scratchPiece(1)) {
  const Library& library = nic.library();
  queue_ = {library.createCq(nic.context(), std::min(kEntries, nic.limits().max_cqe), &broken_, nullptr, 0),
            {library.destroyCq}};
  if (!queue_) {
    const int code = errno;
    throw Error(Fault::kSystem,
                "cannot create a completion queue on {}: {}; it allows {} of them (max_cq), and they count as locked "
                "memory (`ulimit -l`)",
                nic.name(), describeErrno(code), nic.limits().max_cq);
  }

  const uint32_t receives = std::min<uint32_t>(quarter_ - 1, nic.limits().max_srq_wr) / kRefill * kRefill;
  if (nic.limits().max_srq == 0 || receives == 0) return;
  ibv_srq_init_attr request{.srq_context = &broken_, .attr = {.max_wr = receives, .max_sge = 1}};
  sharedReceives_ = {library.createSrq(nic.domain(), &request), {library.destroySrq}};
  for (uint32_t posted = 0; sharedReceives_ && posted < receives; posted += kRefill) {
    if (postReceives(nullptr) != 0) sharedReceives_.reset();
  }
}

bool CompletionQueue::reserveReceives(uint32_t count) {
  if (sharedReceives_) return true;
  if (const uint32_t reserved = ownReceives_; reserved != 0 && reserved + count > quarter_) return false;
  ownReceives_ += count;
  return true;
}

void CompletionQueue::releaseReceives(uint32_t count) {
  if (!sharedReceives_) ownReceives_ -= count;
}

int CompletionQueue::postReceives(ibv_qp* queuePair) const {
  std::array<ibv_recv_wr, kRefill> chain;
  ibv_sge piece = unused_;
  for (size_t i = 0; i < chain.size(); ++i)
    chain[i] = {kReceive, i + 1 < chain.size() ? &chain[i + 1] : nullptr, &piece, 1};
  ibv_recv_wr* refused = nullptr;
  return sharedReceives_ ? ibv_post_srq_recv(sharedReceives(), chain.data(), &refused)
                         : ibv_post_recv(queuePair, chain.data(), &refused);
}

void CompletionQueue::join(Inbox& inbox, ibv_qp& queuePair, uint32_t receives) {
  for (uint32_t posted = 0; !sharedReceives_ && posted < receives; posted += kRefill) {
    if (const int code = postReceives(&queuePair); code != 0) {
      throw Error(Fault::kSystem, "cannot post a receive: {}", describeErrno(code));
    }
  }
  const std::lock_guard lock(mutex_);
  sort();  // an earlier queue pair of this number may have left something
  inbox.queuePair_ = &queuePair;
  inboxes_[queuePair.qp_num] = &inbox;
}

void CompletionQueue::attach(Inbox& inbox, Bell bell) {
  const std::lock_guard lock(mutex_);
  inbox.bell_ = bell;
  bell.ring();
}

void CompletionQueue::leave(Inbox& inbox) {
  const std::lock_guard lock(mutex_);
  if (inbox.queuePair_ == nullptr) return;
  sort();
  inboxes_.erase(std::exchange(inbox.queuePair_, nullptr)->qp_num);
}

bool CompletionQueue::collect(Inbox& inbox, std::vector<ibv_wc>& taken) {
  taken.clear();
  const std::lock_guard lock(mutex_);
  taken.swap(inbox.completions_);
  inbox.occupied_.store(false, std::memory_order_relaxed);
  return !inbox.flooded_;
}

void CompletionQueue::sort() {
  std::array<ibv_wc, 16> batch;
  int count = 0;
  // A busy NIC could keep one caller here for ever, and so many cover all that was there when it came.
  for (uint32_t sorted = 0; sorted < 4 * quarter_; sorted += count) {
    count = ibv_poll_cq(get(), batch.size(), batch.data());
    if (count < 0) broken_ = true;
    for (const ibv_wc& completion : std::span(batch).first(std::max(count, 0))) deliver(completion);
    if (count < static_cast<int>(batch.size())) return;
  }
}

void CompletionQueue::deliver(const ibv_wc& completion) {
  const bool receive = completion.wr_id == kReceive;
  if (receive && sharedReceives_ && ++sharedReceivesUsed_ % kRefill == 0 && postReceives(nullptr) != 0) broken_ = true;
  const auto found = inboxes_.find(completion.qp_num);
  if (found == inboxes_.end()) return;

  Inbox& inbox = *found->second;
  // A queue pair that refuses receives has failed, and its completions say so.
  const bool ownReceive = receive && !sharedReceives_ && completion.status == IBV_WC_SUCCESS;
  if (ownReceive && ++inbox.receivesUsed_ % kRefill == 0) postReceives(inbox.queuePair_);
  inbox.flooded_ |= inbox.completions_.size() == kMostUnread;
  if (!inbox.flooded_) inbox.completions_.push_back(completion);
  if (inbox.occupied()) return;
  inbox.occupied_.store(true, std::memory_order_relaxed);
  inbox.bell_.ring();
}

}  // namespace braid::verbs
