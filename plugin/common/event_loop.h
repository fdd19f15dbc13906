#pragma once

#include <poll.h>

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common/clock.h"
#include "common/descriptor.h"
#include "common/task.h"

namespace braid {

// The background thread. It runs tasks that wait for descriptors and deadlines, and never blocks in any of them.
class EventLoop {
 public:
  // Suspends a task until a descriptor is ready or a flag is set (true), or a deadline has passed (false).
  class Wait {
   public:
    Wait(EventLoop& loop, int fd, short events, Time deadline, const bool* flag = nullptr)
        : loop_(loop), fd_(fd), events_(events), deadline_(deadline), flag_(flag) {}
    ~Wait();
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;

    bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> task);
    bool await_resume() const { return ready_; }

   private:
    friend class EventLoop;

    bool flagged() const { return flag_ != nullptr && *flag_; }

    EventLoop& loop_;
    int fd_;
    short events_;
    Time deadline_;
    const bool* flag_;
    bool ready_ = false;
    std::coroutine_handle<> task_;
    std::list<Wait*>* queue_ = nullptr;
    std::list<Wait*>::iterator position_;
  };

  // For virtual time. The loop has no thread, and runs only in step().
  struct Stepped {
    Duration blockingCall{};  // the time that offload() takes
  };

  EventLoop(const Clock& clock, std::optional<Stepped> stepped);
  ~EventLoop();

  const Clock& clock() const { return clock_; }
  Time now() const { return clock_.now(); }
  // A stepped loop has the id that no thread has.
  std::thread::id thread() const { return thread_.get_id(); }

  // Of a stepped loop: runs the tasks that need not wait.
  void step();

  // From any thread: starts a task on the loop, which keeps it to its end. The task must catch its own errors.
  void spawn(std::function<Task<>()> start);

  // From any thread: runs a call that may block, which nobody waits for. Its errors are dropped.
  void spawnBlocking(std::function<void()> call);
  // Ends the thread and cancels all tasks.
  void stop();

  // The rest is for tasks.
  Wait readable(int fd, Time deadline) { return {*this, fd, POLLIN, deadline}; }
  Wait writable(int fd, Time deadline) { return {*this, fd, POLLOUT, deadline}; }
  Wait until(const bool& flag, Time deadline) { return {*this, -1, 0, deadline, &flag}; }
  Wait sleep(Duration duration) { return {*this, -1, 0, now() + duration}; }

  // Runs a call that may block on a thread of its own, or on the loop's if the process can start no more. Cancelling
  // the task waits for that call.
  Task<> offload(std::function<void()> call);

 private:
  void run();
  bool startSpawned();
  void awaitEvents(Duration longest);
  bool resumeRunnable();

  const Clock& clock_;
  const std::optional<Stepped> stepped_;
  Descriptor wakeup_;
  std::mutex mutex_;
  std::vector<std::function<Task<>()>> spawned_;
  bool stopping_ = false;

  int offloaded_ = 0;
  std::list<Wait*> waiting_;
  std::list<Wait*> runnable_;
  std::list<Task<>> tasks_;
  std::thread thread_;
};

}  // namespace braid
