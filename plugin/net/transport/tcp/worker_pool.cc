#include "net/transport/tcp/worker_pool.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>

#include "common/error.h"
#include "common/system.h"

namespace braid::tcp {
namespace {

// Waking a sleeping thread takes about as long as copying a slice, so a worker looks for more before it sleeps.
constexpr auto kLinger = std::chrono::microseconds(100);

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
  if (pool_.workers() == 0) return slot_.run();
  uint32_t requests = slot_.requests.load();
  while (requests != 0) {
    if (slot_.requests.compare_exchange_weak(requests, requests + 1)) return;
  }
  // Arming a writable socket again makes an event. One that is not writable makes its own when it is.
  pool_.watch(EPOLL_CTL_MOD, fd_, slot_);
}

void WorkerPool::Registration::runInline() { pool_.callersWork() ? slot_.run() : kick(); }

void WorkerPool::JobSlot::run() {
  if (requests.fetch_add(1) != 0) return;
  uint32_t served = 0;
  do {
    served = requests.load();
    const std::lock_guard lock(mutex);
    if (stream != nullptr) stream->pump(events.exchange(0));
  } while (requests.fetch_sub(served) != served);
}

WorkerPool::WorkerPool(int workers)
    : epoll_(::epoll_create1(EPOLL_CLOEXEC)), stop_(::eventfd(0, EFD_CLOEXEC)), workers_(workers) {
  epoll_event stopping{EPOLLIN, {nullptr}};
  if (!epoll_ || !stop_ || ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stop_.get(), &stopping) != 0) {
    throwErrno("create the TCP worker pool");
  }
}

WorkerPool::~WorkerPool() {
  workers_ = 0;
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::shrinkTo(int workers) {
  const std::lock_guard lock(mutex_);
  if (workers < workers_) workers_ = workers;
}

WorkerPool::JobSlot& WorkerPool::takeSlot() {
  const std::lock_guard lock(mutex_);
  for (auto index = static_cast<int>(threads_.size()); index < workers_; ++index) {
    threads_.push_back(startThread("braid-tcp", [this, index] { work(index); }));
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
    slot->run();
  }
  return count > 0;
}

// One event at a time, so that no stream waits behind another while a worker is free.
void WorkerPool::work(int index) {
  std::chrono::steady_clock::time_point sleepAt;
  while (index < workers()) {
    const bool lingering = std::chrono::steady_clock::now() < sleepAt;
    if (serve(1, lingering ? 0 : -1)) sleepAt = std::chrono::steady_clock::now() + kLinger;
  }
}

}  // namespace braid::tcp
