#pragma once

#include <mutex>
#include <optional>
#include <utility>

#include "common/error.h"

namespace braid {

// Carries a handshake's result from the background thread to the caller that polls for it.
template <typename T>
class Outcome {
 public:
  void succeed(T value) {
    const std::lock_guard lock(mutex_);
    value_.emplace(std::move(value));
  }

  void fail(const Error& failure) {
    const std::lock_guard lock(mutex_);
    failure_ = failure;
  }

  template <typename Test>
  bool holds(Test test) {
    const std::lock_guard lock(mutex_);
    return value_ && test(*value_);
  }

  std::optional<T> take() {
    const std::lock_guard lock(mutex_);
    if (failure_ && !value_) throw Error(*failure_);
    return std::exchange(value_, std::nullopt);
  }

 private:
  std::mutex mutex_;
  std::optional<T> value_;
  std::optional<Error> failure_;
};

}  // namespace braid
