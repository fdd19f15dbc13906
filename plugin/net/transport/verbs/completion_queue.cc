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

// Only the `wr_id`, the status and the queue pair of a failed completion are valid.
WorkCompletion condense(const ibv_wc& completion, uint32_t lane) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return {uint64_t{completion.vendor_err} << 32 | completion.status, WorkCompletion::kFailed, lane};
  if (completion.wr_id != CompletionQueue::kReceive) return {completion.wr_id, WorkCompletion::kSent, lane};
  const bool isWrite = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  return {completion.imm_data, isWrite ? WorkCompletion::kImmediate : WorkCompletion::kStray, lane};
}

[[noreturn, gnu::noinline]] void throwFlooded() {
  throw Error(Fault::kRemote, "the peer sent more slices than it may");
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

CompletionQueue::Member::~Member() {
  own.queue.releaseSends(*this, reserved);
  if (!own.queue.sharedReceives_) own.queue.ownReceives_ -= receives;
}

int CompletionQueue::postReceives(ibv_qp* queuePair) {
  ibv_recv_wr* bad = nullptr;
  return sharedReceives_ ? ibv_post_srq_recv(sharedReceives(), refill_.data(), &bad)
                         : ibv_post_recv(queuePair, refill_.data(), &bad);
}

// Returns the link to its member, or the null one where that would be. The hash is Fibonacci's, since a NIC may number
// its queue pairs in strides.
CompletionQueue::Member*& CompletionQueue::find(uint32_t queuePair) {
  Member** link = &buckets_[queuePair * 0x9e3779b9U >> (32 - kBucketBits)];
  while (*link != nullptr && (*link)->number != queuePair) link = &(*link)->next;
  return *link;
}

void CompletionQueue::attach(Member& member, ibv_qp& queuePair) {
  for (uint32_t posted = 0; !sharedReceives_ && posted < member.receives; posted += kRefill) {
    if (const int code = postReceives(&queuePair); code != 0) {
      throw Error(Fault::kSystem, "cannot post a receive: {}", describeErrno(code));
    }
  }
  const std::lock_guard lock(mutex_);
  sort();  // an earlier queue pair of this number may have left something
  member.queuePair = &queuePair;
  member.number = queuePair.qp_num;
  find(member.number) = &member;
}

void CompletionQueue::redirect(Member& member, Inbox& inbox, uint32_t lane) {
  const std::lock_guard lock(mutex_);
  member.inbox = &inbox;
  member.lane = lane;
  inbox.flooded |= member.own.flooded;
  for (const WorkCompletion& early : std::exchange(member.own.completions, {}))
    append(member, {early.value, early.kind, lane});
}

void CompletionQueue::detach(Member& member) {
  const std::lock_guard lock(mutex_);
  if (member.queuePair == nullptr) return;
  sort();
  find(member.number) = member.next;
  member.queuePair = nullptr;
}

// Nothing says how many are missing, so it posts until the queue is full.
void CompletionQueue::topUpReceives() {
  const std::lock_guard lock(mutex_);
  for (uint32_t posted = 0; sharedReceives_ && posted < sharedCapacity_ && postReceives(nullptr) == 0;)
    posted += kRefill;
}

bool CompletionQueue::poll(Inbox& inbox, WorkCompletions& taken) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return inbox.hasNews.load(std::memory_order_relaxed) && collect(inbox, taken);
  sort();
  return take(inbox, taken);
}

[[gnu::noinline]] bool CompletionQueue::collect(Inbox& inbox, WorkCompletions& taken) {
  const std::lock_guard lock(mutex_);
  return take(inbox, taken);
}

bool CompletionQueue::take(Inbox& inbox, WorkCompletions& taken) {
  if (!inbox.hasNews.load(std::memory_order_relaxed)) return false;
  if (inbox.flooded) throwFlooded();
  inbox.hasNews.store(false, std::memory_order_relaxed);
  taken.clear();
  taken.swap(inbox.completions);
  return true;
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
  Member* const member = find(completion.qp_num);
  if (member == nullptr) return;
  // A queue pair that refuses receives has failed, and its completions say so.
  const bool ownReceive = receive && !sharedReceives_ && completion.status == IBV_WC_SUCCESS;
  if (ownReceive && ++member->receivesUsed % kRefill == 0) postReceives(member->queuePair);
  append(*member, condense(completion, member->lane));
}

void CompletionQueue::append(Member& member, WorkCompletion completion) {
  Inbox& inbox = *member.inbox;
  const size_t unread = inbox.completions.size();
  if (completion.kind == WorkCompletion::kSent && member.latest < unread) {
    if (WorkCompletion& last = inbox.completions[member.latest];
        last.kind == completion.kind && last.lane == member.lane) {
      last.value += completion.value;
      return;
    }
  }
  if (unread == kMostUnread) [[unlikely]] {
    inbox.flooded = true;
    return;
  }
  member.latest = unread;
  inbox.completions.push_back(completion);
  if (unread != 0) return;
  inbox.hasNews.store(true, std::memory_order_relaxed);
  if (inbox.events != nullptr) inbox.events->wake();
}

}  // namespace braid::verbs
