#pragma once

#include <array>
#include <utility>
#include <vector>

#include "common/brief_lock.h"
#include "net/transport/events.h"
#include "net/transport/verbs/nic.h"

namespace braid::verbs {

// What Braid keeps of an ibv_wc.
struct WorkCompletion {
  enum Kind : uint8_t {
    kSent,       // `value` is the `wr_id`
    kImmediate,  // it is the immediate, in network order
    kStray,      // the peer has sent something other than a write
    kFailed,     // it is the vendor's error above the status
  };
  ibv_wc_status status() const { return static_cast<ibv_wc_status>(static_cast<uint32_t>(value)); }
  uint32_t vendorError() const { return value >> 32; }

  uint64_t value = 0;
  Kind kind = kSent;
  uint32_t lane = 0;
};
using WorkCompletions = std::vector<WorkCompletion>;

// A completion queue that all of a NIC's connections share. Whoever polls it sorts the completions into their readers'
// inboxes, and replaces the receives that were used.
//
// Successful sends that follow each other on a lane become one completion, whose `wr_id` is the sum of
// theirs. So a caller that has fallen behind has less to do for each.
//
// It must never overrun. A quarter of it is for receives: one shared receive queue, or on a NIC without those, as many
// queue pairs' own as fit. Another quarter is for sends under way, and the rest for held post lists and for errors.
class CompletionQueue {
 public:
  // The `wr_id` of every receive. Nothing lands in them, so they are all alike.
  static constexpr uint64_t kReceive = UINT64_MAX;

  // The completions that wait for one reader. All but `hasNews` is under the queue's lock.
  struct Inbox {
    explicit Inbox(CompletionQueue& owner, EventQueue* reader = nullptr) : queue(owner), events(reader) {}

    CompletionQueue& queue;
    EventQueue* const events;  // to wake, if not null
    std::atomic<bool> hasNews{false};
    bool flooded = false;
    WorkCompletions completions;
  };

  // One queue pair's place on the queue.
  struct Member {
    // The receives have been reserved.
    Member(CompletionQueue& owner, uint32_t ownReceives) : receives(ownReceives), own(owner) {}
    ~Member();
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;

    const uint32_t receives;
    uint32_t reserved = 0;  // for the sends under way
    // The rest is under the queue's lock.
    Inbox own;  // until a transport has it
    Inbox* inbox = &own;
    uint32_t lane = 0;
    uint32_t latest = 0;  // its last completion's place in the inbox, if that is still there
    uint32_t number = 0;
    ibv_qp* queuePair = nullptr;
    Member* next = nullptr;  // in its bucket
    uint32_t receivesUsed = 0;
  };

  explicit CompletionQueue(const Nic& nic);

  ibv_cq* get() const { return queue_.get(); }
  ibv_srq* sharedReceives() const { return sharedReceives_.get(); }
  bool broken() const { return broken_.load(std::memory_order_relaxed); }

  // For a queue pair's own receives. False if they don't fit.
  bool reserveReceives(uint32_t count);
  bool hasRoom() const { return sends_.load(std::memory_order_relaxed) < quarter_; }
  void reserveSends(Member& member, uint32_t sends) {
    member.reserved += sends;
    sends_.fetch_add(sends, std::memory_order_relaxed);
  }
  void releaseSends(Member& member, uint32_t sends) { reserveSends(member, -sends); }

  // Also gives the queue pair its receives, if they are not shared.
  void attach(Member& member, ibv_qp& queuePair);
  // Its completions go to this inbox from now on, and so do those that have come already.
  void redirect(Member& member, Inbox& inbox, uint32_t lane);
  // Sorts what has come, for the last time.
  void detach(Member& member);
  // For when a queue pair has gone. Its driver frees the shared receives that it had taken, with no completion.
  void topUpReceives();

  // Sorts what has come, unless another thread is at it.
  void poll() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock) sort();
  }
  // The same, after that thread.
  void catchUp() {
    const std::lock_guard lock(mutex_);
    sort();
  }
  // If the inbox has anything, this replaces the contents of `taken` with it and returns true. Throws if the peer has
  // sent more than any connection may leave unread.
  bool collect(Inbox& inbox, WorkCompletions& taken);
  // Polls and collects, with the lock taken once.
  bool poll(Inbox& inbox, WorkCompletions& taken);

 private:
  // Receives are replaced this many to a doorbell.
  static constexpr uint32_t kRefill = 32;
  static constexpr uint32_t kBucketBits = 10;

  using Batch = std::array<ibv_wc, 16>;

  Member*& find(uint32_t queuePair);
  void sort();
  [[gnu::noinline]] void sortFrom(Batch& batch, int count);
  void deliver(const ibv_wc& completion);
  static void append(Member& member, WorkCompletion completion);
  static bool take(Inbox& inbox, WorkCompletions& taken);
  [[gnu::noinline]] int postReceives(ibv_qp* queuePair);

  const uint32_t quarter_;
  ibv_sge unused_;  // some NICs want a buffer in every receive
  std::array<ibv_recv_wr, kRefill> refill_{};
  std::atomic<bool> broken_{false};
  Owned<ibv_cq> queue_;
  Owned<ibv_srq> sharedReceives_;
  uint32_t sharedCapacity_ = 0;
  std::atomic<uint32_t> ownReceives_{0};
  std::atomic<uint32_t> sends_{0};

  BriefLock mutex_;
  std::array<Member*, 1 << kBucketBits> buckets_{};  // by queue pair number
  uint32_t sharedReceivesUsed_ = 0;
};

}  // namespace braid::verbs
