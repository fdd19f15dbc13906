#include "common/event_loop.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <system_error>

#include "common/error.h"
#include "common/system.h"

namespace braid {
namespace {

constexpr int kMaxOffloaded = 32;

Descriptor makeEvent() {
  Descriptor event(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!event) throwErrno("create an eventfd");
  return event;
}

// Counted for as long as it runs, also when its task is cancelled. Its thread is detached, since the process may exit
// while a route is still opening.
class Worker {
 public:
  Worker(int& count, std::function<void()> body) : count_(count) {
    const auto task = std::make_shared<std::packaged_task<void()>>(std::move(body));
    ended_ = task->get_future();
    startDetachedThread("braid-blocking", [task] { (*task)(); });
    ++count_;
  }
  ~Worker() {
    ended_.wait();
    --count_;
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

 private:
  int& count_;
  std::future<void> ended_;
};

}  // namespace

EventLoop::Wait::~Wait() {
  if (queue_ != nullptr) queue_->erase(position_);
}

void EventLoop::Wait::await_suspend(std::coroutine_handle<> task) {
  task_ = task;
  position_ = loop_.waiting_.insert(loop_.waiting_.end(), this);
  queue_ = &loop_.waiting_;
}

EventLoop::EventLoop(const Clock& clock, std::optional<Stepped> stepped)
    : clock_(clock), stepped_(stepped), wakeup_(makeEvent()) {
  if (!stepped_) thread_ = startThread("braid-events", [this] { run(); });
}

EventLoop::~EventLoop() { stop(); }

void EventLoop::spawn(std::function<Task<>()> start) {
  const std::lock_guard lock(mutex_);
  spawned_.push_back(std::move(start));
  eventfd_write(wakeup_.get(), 1);
}

void EventLoop::spawnBlocking(std::function<void()> call) {
  const auto run = [](EventLoop& loop, std::function<void()> blocking) -> Task<> {
    try {
      co_await loop.offload(blocking);
    } catch (const std::exception&) {
      co_return;
    }
  };
  spawn([this, run, call = std::move(call)] { return run(*this, call); });
}

void EventLoop::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(wakeup_.get(), 1);
  if (thread_.joinable()) thread_.join();
  tasks_.clear();
  spawned_.clear();
}

Task<> EventLoop::offload(std::function<void()> call) {
  if (stepped_) {
    co_await sleep(stepped_->blockingCall);
    co_return call();
  }
  while (offloaded_ == kMaxOffloaded) co_await sleep(std::chrono::milliseconds(1));
  const Descriptor finished = makeEvent();
  std::optional<Error> failure;
  const auto body = [&] {
    try {
      call();
    } catch (const std::exception& caught) {
      failure = Error::from(caught);
    }
    eventfd_write(finished.get(), 1);
  };
  std::optional<Worker> worker;
  try {
    worker.emplace(offloaded_, body);
  } catch (const std::system_error&) {
    body();
  }
  co_await readable(finished.get(), Time::max());
  worker.reset();
  if (failure) throw Error(*failure);
}

void EventLoop::run() {
  while (startSpawned()) {
    awaitEvents(std::chrono::minutes(1));
    resumeRunnable();
  }
}

void EventLoop::step() {
  while (startSpawned()) {
    awaitEvents(Duration(0));
    if (!resumeRunnable()) return;
  }
}

// True if there were any. One task may cancel another, whose wait then leaves the list.
bool EventLoop::resumeRunnable() {
  const bool any = !runnable_.empty();
  while (!runnable_.empty()) {
    Wait* wait = runnable_.front();
    runnable_.pop_front();
    wait->queue_ = nullptr;
    wait->task_.resume();
  }
  return any;
}

bool EventLoop::startSpawned() {
  std::vector<std::function<Task<>()>> starts;
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return false;
    starts.swap(spawned_);
  }
  for (const auto& start : starts) tasks_.push_back(start());
  tasks_.remove_if([](const Task<>& task) { return task.done(); });
  return true;
}

// Only handshakes under way wait here, so poll's linear cost does not grow with the open connections.
void EventLoop::awaitEvents(Duration longest) {
  std::vector<pollfd> watched{{wakeup_.get(), POLLIN, 0}};
  const Time start = now();
  Time earliest = start + longest;
  for (const Wait* wait : waiting_) {
    if (wait->fd_ >= 0) watched.push_back({wait->fd_, wait->events_, 0});
    earliest = std::min(earliest, wait->flagged() ? start : wait->deadline_);
  }
  const int64_t pause = std::max(earliest - start, Duration(0)).count();
  const timespec timeout{pause / 1'000'000'000, pause % 1'000'000'000};
  ::ppoll(watched.data(), watched.size(), &timeout, nullptr);

  if (eventfd_t count = 0; watched.front().revents != 0) eventfd_read(wakeup_.get(), &count);
  const Time end = now();
  auto polled = watched.begin() + 1;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Wait* wait = *next++;
    wait->ready_ = wait->fd_ >= 0 ? (polled++)->revents != 0 : wait->flagged();
    if (!wait->ready_ && wait->deadline_ > end) continue;
    runnable_.splice(runnable_.end(), waiting_, wait->position_);
    wait->queue_ = &runnable_;
  }
}

}  // namespace braid
