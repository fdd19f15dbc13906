#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "common/descriptor.h"

namespace braid::tcp {

// The process's threads for bulk TCP. Any worker serves any stream that has work, and one stream has one worker at a
// time. Where workers are few, the callers are workers too.
class WorkerPool {
  struct Slot;

 public:
  class Stream {
   public:
    // Moves bytes until it would block. `events` are epoll's since the last call.
    virtual void pump(uint32_t events) noexcept = 0;

   protected:
    ~Stream() = default;
  };

  // Has a stream pumped whenever its socket is ready. Once this is destroyed, no pump runs.
  class Membership {
   public:
    Membership(WorkerPool& pool, Stream& stream, int fd);
    ~Membership();
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;

    // Has the stream pumped soon.
    void kick();
    // The same, on this thread if callers work. For so little that it would be done before a worker woke.
    void lendAHand();

   private:
    WorkerPool& pool_;
    Slot& slot_;
    int fd_;
  };

  explicit WorkerPool(int workers);
  ~WorkerPool();

  // The pool starts with its first stream, and only shrinks.
  void shrinkTo(int workers);
  int workers() const { return workers_.load(std::memory_order_relaxed); }

  // For a thread with other duties: a stream that is kept busy could hold it for any time.
  void excuseThisThread() { excused_ = std::this_thread::get_id(); }

  // One stream at a time, since NCCL has work of its own as soon as a message is in.
  void assist() {
    if (callersWork()) serve(1, 0);
  }
  // For callers that have stopped calling.
  void catchUp() {
    if (workers() == 0) serve(kMostEvents, 0);
  }

 private:
  static constexpr int kMostEvents = 16;
  // More of them gain by a caller that is free to feed them.
  static constexpr int kMostWorkersHelped = 2;

  // Slots are reused but never freed, so a late event causes at worst a needless pump.
  struct Slot {
    void run();

    alignas(64) std::atomic<uint32_t> requests{0};  // whoever raises it from 0 pumps until it is 0 again
    std::atomic<uint32_t> events{0};
    std::mutex mutex;
    Stream* stream = nullptr;
  };

  bool callersWork() const {
    return workers() == 0 || (workers() <= kMostWorkersHelped && excused_ != std::this_thread::get_id());
  }
  Slot& takeSlot();
  void giveBack(Slot& slot);
  bool watch(int operation, int fd, Slot& slot);
  bool serve(int maxEvents, int timeoutMs);
  void work(int index);

  Descriptor epoll_;
  Descriptor stop_;
  std::atomic<int> workers_;
  std::atomic<std::thread::id> excused_;
  std::mutex mutex_;
  std::deque<Slot> slots_;
  std::vector<Slot*> freeSlots_;
  std::vector<std::thread> threads_;
};

}  // namespace braid::tcp
