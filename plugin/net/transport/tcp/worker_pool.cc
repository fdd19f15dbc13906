#include "net/transport/tcp/worker_pool.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>
#include <system_error>

#include "common/error.h"
#include "common/system.h"

namespace braid::tcp {
namespace {

// Waking a sleeping thread takes about as long as copying a slice. So where the processor is the limit, a worker looks
// for more before it sleeps. Where the wire is, packets come just often enough that it would never sleep.
constexpr auto kLinger = std::chrono::microseconds(100);

// A worker takes each packet as it comes, and finds the caches cold. The caller would need this share of its time.
constexpr double kWorkersWeight = 0.65;

thread_local double weightOfThread = 1;

}  // namespace

WorkerPool::Registration::Registration(WorkerPool& pool, Job& stream, int fd)
    : pool_(pool), slot_(pool.takeSlot()), fd_(fd) {
  const std::lock_guard lock(slot_.mutex);
  if (!pool_.watch(EPOLL_CTL_ADD, fd_, slot_)) throwErrno("watch a socket");
  slot_.stream = &stream;
}

WorkerPool::Registration::~Registration() {
  pool_.watch(EPOLL_CTL_DEL, fd_, slot_);
  {
    const std::lock_guard lock(slot_.mutex);
    slot_.stream = nullptr;
  }
  pool_.giveBack(slot_);
}

void WorkerPool::Registration::kick() {
  if (pool_.awakeWorkers() == 0) return pool_.run(slot_);
  uint32_t requests = slot_.requests.load();
  while (requests != 0) {
    if (slot_.requests.compare_exchange_weak(requests, requests + 1)) return;
  }
  // Arming a writable socket again makes an event. One that is not writable makes its own when it is.
  pool_.watch(EPOLL_CTL_MOD, fd_, slot_);
}

void WorkerPool::Registration::runInline() { pool_.callersWork() ? pool_.run(slot_) : kick(); }

void WorkerPool::Registration::runNow() {
  const std::lock_guard lock(slot_.mutex);
  slot_.stream->pump(EPOLLIN);
}

void WorkerPool::run(JobSlot& slot) {
  if (slot.requests.fetch_add(1) != 0) return;
  const Time start = meter_.now();
  uint32_t served = 0;
  do {
    served = slot.requests.load();
    const std::lock_guard lock(slot.mutex);
    if (slot.stream != nullptr) slot.stream->pump(slot.events.exchange(0));
  } while (slot.requests.fetch_sub(served) != served);
  onWork(start);
}

void WorkerPool::onWork(Time since) {
  meter_.onWork(since, weightOfThread);
  if (asleep_ == 0 || !meter_.needsWorkers()) return;
  const std::lock_guard lock(mutex_);
  needed_.notify_all();
}

WorkerPool::WorkerPool(int workers, const Clock& clock, Log& log)
    : meter_(clock),
      log_(log),
      epoll_(::epoll_create1(EPOLL_CLOEXEC)),
      stop_(::eventfd(0, EFD_CLOEXEC)),
      workers_(workers) {
  epoll_event stopping{EPOLLIN, {nullptr}};
  if (!epoll_ || !stop_ || ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stop_.get(), &stopping) != 0) {
    throwErrno("create the TCP worker pool");
  }
  if (workers == 0) meter_.onAlone();
}

WorkerPool::~WorkerPool() {
  shrinkTo(0);
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::shrinkTo(int workers) {
  const std::lock_guard lock(mutex_);
  if (workers < workers_) workers_ = workers;
  if (workers == 0) meter_.onAlone();
  needed_.notify_all();
}

WorkerPool::JobSlot& WorkerPool::takeSlot() {
  const std::lock_guard lock(mutex_);
  for (auto index = static_cast<int>(threads_.size()); index < workers_; ++index) {
    try {
      threads_.push_back(startThread("braid-tcp", [this, index] { work(index); }));
    } catch (const std::system_error& error) {
      log_.warn(
          "only {} of {} TCP workers could start ({}), so large messages are slower; raise `ulimit -u` or the "
          "cgroup's pids.max",
          index, workers(), error.what());
      workers_ = index;
    }
  }
  if (freeSlots_.empty()) return slots_.emplace_back();
  JobSlot* slot = freeSlots_.back();
  freeSlots_.pop_back();
  return *slot;
}

void WorkerPool::giveBack(JobSlot& slot) {
  const std::lock_guard lock(mutex_);
  freeSlots_.push_back(&slot);
}

bool WorkerPool::watch(int operation, int fd, JobSlot& slot) {
  epoll_event event{EPOLLIN | EPOLLRDHUP | EPOLLOUT | EPOLLET, {&slot}};
  return ::epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
}

bool WorkerPool::serve(int maxEvents, int timeoutMs) {
  std::array<epoll_event, kMostEvents> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), maxEvents, timeoutMs);
  for (int i = 0; i < count; ++i) {
    auto* const slot = static_cast<JobSlot*>(events[i].data.ptr);
    if (slot == nullptr) continue;
    slot->events |= events[i].events;
    run(*slot);
  }
  return count > 0;
}

// One event at a time, so that no stream waits behind another while a worker is free.
void WorkerPool::work(int index) {
  weightOfThread = kWorkersWeight;
  std::chrono::steady_clock::time_point sleepAt;
  while (index < workers()) {
    if (!meter_.needsWorkers()) {
      std::unique_lock lock(mutex_);
      ++asleep_;
      needed_.wait(lock, [&] { return meter_.needsWorkers() || index >= workers(); });
      --asleep_;
      continue;
    }
    const bool lingering = meter_.load() == 1 && std::chrono::steady_clock::now() < sleepAt;
    if (serve(1, lingering ? 0 : -1)) sleepAt = std::chrono::steady_clock::now() + kLinger;
  }
}

}  // namespace braid::tcp
