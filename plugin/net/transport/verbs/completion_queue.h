#pragma once

#include <array>
#include <utility>
#include <vector>

#include "common/brief_lock.h"
#include "net/transport/events.h"
#include "net/transport/verbs/nic.h"

namespace braid::verbs {

// A completion queue that all of a NIC's connections share. Whoever polls it sorts the completions into their queue
// pairs' inboxes, and replaces the receives that were used.
//
// Successful writes that follow each other in an inbox become one completion, whose `wr_id` is the sum of theirs. So a
// caller that has fallen behind has less to do for each.
//
// It must never overrun. A quarter of it is for receives: one shared receive queue, or on a NIC without those, as many
// queue pairs' own as fit. Another quarter is for sends under way, and the rest for held post lists and for errors.
class CompletionQueue {
 public:
  // The `wr_id` of every receive. Nothing lands in them, so they are all alike.
  static constexpr uint64_t kReceive = UINT64_MAX;

  // Tells a transport which of its lanes have completions, so that an idle poll reads one word.
  struct ReadyBit {
    void set() const {
      if (mask == nullptr) return;
      mask->fetch_or(bit, std::memory_order_release);
      events->wake();
    }

    std::atomic<uint32_t>* mask = nullptr;
    uint32_t bit = 0;
    EventQueue* events = nullptr;
  };

  // One queue pair's completions, and its room on the queue.
  struct Inbox {
    // The receives have been reserved.
    Inbox(CompletionQueue& owner, uint32_t ownReceives) : queue(owner), receives(ownReceives) {}
    ~Inbox();
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;

    CompletionQueue& queue;
    const uint32_t receives;
    uint32_t reserved = 0;  // for the sends under way
    // The rest is under the queue's lock.
    ReadyBit ready;
    ibv_qp* queuePair = nullptr;
    Inbox* next = nullptr;  // in its bucket
    uint32_t receivesUsed = 0;
    bool flooded = false;
    std::vector<ibv_wc> completions;
  };

  explicit CompletionQueue(const Nic& nic);

  ibv_cq* get() const { return queue_.get(); }
  ibv_srq* sharedReceives() const { return sharedReceives_.get(); }
  bool broken() const { return broken_.load(std::memory_order_relaxed); }

  // For a queue pair's own receives. False if they don't fit.
  bool reserveReceives(uint32_t count);
  bool hasRoom() const { return sends_.load(std::memory_order_relaxed) < quarter_; }
  void reserveSends(Inbox& inbox, uint32_t sends) {
    inbox.reserved += sends;
    sends_.fetch_add(sends, std::memory_order_relaxed);
  }
  void releaseSends(Inbox& inbox, uint32_t sends) { reserveSends(inbox, -sends); }

  // Also gives the queue pair its receives, if they are not shared.
  void attach(Inbox& inbox, ibv_qp& queuePair);
  // Also sets the bit, for what has come already.
  void notify(Inbox& inbox, ReadyBit ready);
  // Sorts what has come, for the last time.
  void detach(Inbox& inbox);
  // For when a queue pair has gone. Its driver frees the shared receives that it had taken, with no completion.
  void topUpReceives();

  // Does nothing while another thread is at it.
  void poll() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock) sort();
  }

  // Replaces the contents of `taken`. Throws if the peer has sent more than any connection may leave unread.
  void collect(Inbox& inbox, std::vector<ibv_wc>& taken);

 private:
  // Receives are replaced this many to a doorbell.
  static constexpr uint32_t kRefill = 32;
  // A prime, since a NIC may number its queue pairs in strides.
  static constexpr uint32_t kBuckets = 1021;

  using Batch = std::array<ibv_wc, 16>;

  Inbox*& find(uint32_t queuePair);
  void sort();
  [[gnu::noinline]] void sortFrom(Batch& batch, int count);
  void deliver(const ibv_wc& completion);
  int postReceives(ibv_qp* queuePair);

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
  std::array<Inbox*, kBuckets> buckets_{};  // by queue pair number
  uint32_t sharedReceivesUsed_ = 0;
};

}  // namespace braid::verbs
