#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "common/descriptor.h"
#include "common/log.h"
#include "net/transport/tcp/load_meter.h"

namespace braid::tcp {

// The process's threads for bulk TCP. Any worker serves any stream that has work, and one stream has one worker at a
// time. Where workers are few, the callers are workers too. NCCL's proxy spins anyway, so while it alone keeps up with
// the wire, the workers sleep.
class WorkerPool {
  struct JobSlot;

 public:
  class Job {
   public:
    // Moves bytes until it would block. `events` are epoll's since the last call.
    virtual void pump(uint32_t events) noexcept = 0;

   protected:
    ~Job() = default;
  };

  // Has a stream pumped whenever its socket is ready. Once this is destroyed, no pump runs.
  class Registration {
   public:
    Registration(WorkerPool& pool, Job& stream, int fd);
    ~Registration();
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

    // Has the stream pumped soon.
    void kick();
    // The same, on this thread if callers work. For so little that it would be done before a worker woke.
    void runInline();
    // Pumps it on this thread, after any other that is at it, and whether or not its socket has made an event.
    void runNow();

   private:
    WorkerPool& pool_;
    JobSlot& slot_;
    int fd_;
  };

  WorkerPool(int workers, const Clock& clock, Log& log);
  ~WorkerPool();

  // The pool starts with its first stream, and only shrinks.
  void shrinkTo(int workers);
  int workers() const { return workers_.load(std::memory_order_relaxed); }

  // For a thread with other duties: a stream that is kept busy could hold it for any time.
  void exempt(std::thread::id thread) { exempt_ = thread; }

  // One stream at a time, since NCCL has work of its own as soon as a message is in.
  void assist() {
    if (callersWork() && !serve(1, 0) && awakeWorkers() != workers()) meter_.onIdlePoll();
  }
  // For callers that have stopped calling.
  void catchUp() {
    if (awakeWorkers() == 0) serve(kMostEvents, 0);
  }

  // As in the LoadMeter. Work may wake the workers.
  Time now() const { return meter_.now(); }
  void onSending(bool sending) { meter_.onSending(sending); }
  void onWork(Time since);
  double load() const { return meter_.load(); }

 private:
  static constexpr int kMostEvents = 16;
  // More of them gain by a caller that is free to feed them.
  static constexpr int kMostWorkersHelped = 2;

  // Slots are reused but never freed, so a late event causes at worst a needless pump.
  struct JobSlot {
    alignas(64) std::atomic<uint32_t> requests{0};  // whoever raises it from 0 pumps until it is 0 again
    std::atomic<uint32_t> events{0};
    std::mutex mutex;
    Job* stream = nullptr;
  };

  int awakeWorkers() const { return meter_.needsWorkers() ? workers() : 0; }
  bool callersWork() const {
    return awakeWorkers() == 0 || (workers() <= kMostWorkersHelped && exempt_ != std::this_thread::get_id());
  }
  void run(JobSlot& slot);
  JobSlot& takeSlot();
  void giveBack(JobSlot& slot);
  bool watch(int operation, int fd, JobSlot& slot);
  bool serve(int maxEvents, int timeoutMs);
  void work(int index);

  LoadMeter meter_;
  Log& log_;
  Descriptor epoll_;
  Descriptor stop_;
  std::atomic<int> workers_;
  std::atomic<std::thread::id> exempt_;
  std::mutex mutex_;
  std::condition_variable needed_;
  std::atomic<int> asleep_{0};
  std::deque<JobSlot> slots_;
  std::vector<JobSlot*> freeSlots_;
  std::vector<std::thread> threads_;
};

}  // namespace braid::tcp
