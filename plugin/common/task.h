#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace braid {

template <typename T>
struct TaskResult {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }
  std::optional<T> value;
};

template <>
struct TaskResult<void> {
  void return_void() {}
  void take() {}
};

// A coroutine that runs from its call to its first wait, and then whenever the event loop resumes it. So several
// tasks run side by side if they are made first and awaited afterwards. Destroying a task cancels it where it waits.
template <typename T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : TaskResult<T> {
    struct ResumeWaiter : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().waiter;
      }
    };

    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() noexcept { return {}; }
    ResumeWaiter final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> waiter = std::noop_coroutine();
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool done() const { return handle_.done(); }

  // Of a task that is done: returns what it returned, or throws what it threw.
  T result() {
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return handle_.promise().take();
  }

  auto operator co_await() {
    struct Awaiter {
      bool await_ready() const { return task->done(); }
      void await_suspend(std::coroutine_handle<> waiter) { task->handle_.promise().waiter = waiter; }
      T await_resume() { return task->result(); }
      Task* task;
    };
    return Awaiter{this};
  }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace braid
