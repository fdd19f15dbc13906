#include "net/transport/verbs/completion_queue.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "common/error.h"

namespace braid::verbs {
namespace {

// Drivers add one and round up to a power of two. This takes 1 MiB.
constexpr int kEntries = (1 << 14) - 1;

// A connection that has anything open is read at least at every tick.
constexpr size_t kMostUnread = 1 << 18;

bool isGoodWrite(const ibv_wc& completion) {
  return completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RDMA_WRITE;
}

}  // namespace

CompletionQueue::CompletionQueue(const Nic& nic)
    : quarter_((std::min(kEntries, nic.limits().max_cqe) + 1) / 4), unused_(nic.scratchPiece(1)) {
  for (size_t i = 0; i < kRefill; ++i)
    refill_[i] = {kReceive, i + 1 < kRefill ? &refill_[i + 1] : nullptr, &unused_, 1};
  const Library& library = nic.library();
  queue_ = {library.createCq(nic.context(), std::min(kEntries, nic.limits().max_cqe), &broken_, nullptr, 0),
            {library.destroyCq}};
  if (!queue_) {
    const int code = errno;
    throw Error(Fault::kSystem,
                "cannot create a completion queue on {}: {}; it allows {} of them (max_cq) among all processes, so use "
                "fewer communicators or channels; they also count as locked memory{}",
                nic.name(), describeErrno(code), nic.limits().max_cq, adviceOnLockedMemory());
  }

  sharedCapacity_ = std::min<uint32_t>(quarter_ - 1, nic.limits().max_srq_wr) / kRefill * kRefill;
  if (nic.limits().max_srq == 0 || sharedCapacity_ == 0) return;
  ibv_srq_init_attr request{.srq_context = &broken_, .attr = {.max_wr = sharedCapacity_, .max_sge = 1}};
  sharedReceives_ = {library.createSrq(nic.domain(), &request), {library.destroySrq}};
  for (uint32_t posted = 0; sharedReceives_ && posted < sharedCapacity_; posted += kRefill) {
    if (postReceives(nullptr) != 0) sharedReceives_.reset();
  }
}

bool CompletionQueue::reserveReceives(uint32_t count) {
  if (sharedReceives_) return true;
  if (const uint32_t reserved = ownReceives_; reserved != 0 && reserved + count > quarter_) return false;
  ownReceives_ += count;
  return true;
}

CompletionQueue::Inbox::~Inbox() {
  queue.releaseSends(*this, reserved);
  if (!queue.sharedReceives_) queue.ownReceives_ -= receives;
}

int CompletionQueue::postReceives(ibv_qp* queuePair) {
  ibv_recv_wr* bad = nullptr;
  return sharedReceives_ ? ibv_post_srq_recv(sharedReceives(), refill_.data(), &bad)
                         : ibv_post_recv(queuePair, refill_.data(), &bad);
}

// The link to its inbox, or the null one where that would be.
CompletionQueue::Inbox*& CompletionQueue::find(uint32_t queuePair) {
  Inbox** link = &buckets_[queuePair % kBuckets];
  while (*link != nullptr && (*link)->queuePair->qp_num != queuePair) link = &(*link)->next;
  return *link;
}

void CompletionQueue::attach(Inbox& inbox, ibv_qp& queuePair) {
  for (uint32_t posted = 0; !sharedReceives_ && posted < inbox.receives; posted += kRefill) {
    if (const int code = postReceives(&queuePair); code != 0) {
      throw Error(Fault::kSystem, "cannot post a receive: {}", describeErrno(code));
    }
  }
  const std::lock_guard lock(mutex_);
  sort();  // an earlier queue pair of this number may have left something
  inbox.queuePair = &queuePair;
  find(queuePair.qp_num) = &inbox;
}

void CompletionQueue::notify(Inbox& inbox, ReadyBit ready) {
  const std::lock_guard lock(mutex_);
  inbox.ready = ready;
  ready.set();
}

void CompletionQueue::detach(Inbox& inbox) {
  const std::lock_guard lock(mutex_);
  if (inbox.queuePair == nullptr) return;
  sort();
  find(inbox.queuePair->qp_num) = inbox.next;
  inbox.queuePair = nullptr;
}

// Nothing says how many are missing, so it posts until the queue is full.
void CompletionQueue::topUpReceives() {
  const std::lock_guard lock(mutex_);
  for (uint32_t posted = 0; sharedReceives_ && posted < sharedCapacity_ && postReceives(nullptr) == 0;)
    posted += kRefill;
}

void CompletionQueue::collect(Inbox& inbox, std::vector<ibv_wc>& taken) {
  taken.clear();
  const std::lock_guard lock(mutex_);
  taken.swap(inbox.completions);
  if (inbox.flooded) throw Error(Fault::kRemote, "the peer sent more slices than it may");
}

void CompletionQueue::sort() {
  Batch batch;
  if (const int count = ibv_poll_cq(get(), batch.size(), batch.data()); count != 0) sortFrom(batch, count);
}

// A busy NIC could keep one caller here for ever, and a whole queue's worth covers all that was there when it came.
[[gnu::flatten]] void CompletionQueue::sortFrom(Batch& batch, int count) {
  for (uint32_t sorted = 0; count > 0; count = ibv_poll_cq(get(), batch.size(), batch.data())) {
    for (const ibv_wc& completion : std::span(batch).first(count)) deliver(completion);
    sorted += count;
    if (std::cmp_less(count, batch.size()) || sorted >= 4 * quarter_) return;
  }
  if (count < 0) broken_ = true;
}

void CompletionQueue::deliver(const ibv_wc& completion) {
  const bool receive = completion.wr_id == kReceive;
  if (receive && sharedReceives_ && ++sharedReceivesUsed_ % kRefill == 0) {
    if (const int code = postReceives(nullptr); code != 0 && std::abs(code) != ENOMEM) broken_ = true;  // or just full
  }
  Inbox* const found = find(completion.qp_num);
  if (found == nullptr) return;

  Inbox& inbox = *found;
  if (isGoodWrite(completion) && !inbox.completions.empty() && isGoodWrite(inbox.completions.back())) {
    inbox.completions.back().wr_id += completion.wr_id;
    return;
  }
  // A queue pair that refuses receives has failed, and its completions say so.
  const bool ownReceive = receive && !sharedReceives_ && completion.status == IBV_WC_SUCCESS;
  if (ownReceive && ++inbox.receivesUsed % kRefill == 0) postReceives(inbox.queuePair);
  inbox.flooded |= inbox.completions.size() == kMostUnread;
  if (!inbox.flooded) inbox.completions.push_back(completion);
  if (inbox.completions.size() == 1) inbox.ready.set();
}

}  // namespace braid::verbs
