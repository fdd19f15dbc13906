#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/bench/options.h"

namespace braid::bench {

// A child process. It is killed and reaped on destruction.
class Child {
 public:
  Child() = default;
  // `become` runs in the child and must not return. The kernel sends `orphanSignal` if this process dies first.
  Child(int orphanSignal, const std::function<void()>& become);
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)), end_(std::move(other.end_)) {}
  ~Child();

  explicit operator bool() const { return pid_ != 0; }

  // How it ended, in words: empty for a clean exit, and nothing while it runs.
  const std::optional<std::string>& end();
  std::string awaitEnd(Clock::time_point deadline);
  // Also reaches its process group, if it has made one.
  void signal(int number) const;

 private:
  pid_t pid_ = 0;
  std::optional<std::string> end_;
};

// As exec wants them.
std::vector<char*> pointersTo(std::vector<std::string>& strings);

}  // namespace braid::bench
