// Child processes, and the signals that end this one.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace braid {

// It is killed and reaped on destruction.
class ChildProcess {
 public:
  ChildProcess() = default;
  // `body` runs in the child and must not return. The kernel sends `orphanSignal` if this process dies first.
  ChildProcess(int orphanSignal, const std::function<void()>& body);
  ChildProcess(ChildProcess&& other) noexcept : pid_(std::exchange(other.pid_, 0)), end_(std::move(other.end_)) {}
  ~ChildProcess();

  explicit operator bool() const { return pid_ != 0; }

  // Says how it ended: with an empty text after a clean exit, and with none while it runs.
  const std::optional<std::string>& end();
  std::string awaitEnd(std::chrono::steady_clock::time_point deadline);
  // The signal also reaches its process group, if it has made one.
  void signal(int number) const;

 private:
  pid_t pid_ = 0;
  std::optional<std::string> end_;
};

// What a shell's command prints on standard output.
std::string outputOf(const char* command);

// Returns the array that exec takes, which ends in a null pointer.
std::vector<char*> pointersTo(std::vector<std::string>& strings);

// Puts off the first SIGINT, SIGTERM or SIGHUP, so that the command can end its remote processes before it dies.
void deferInterruption();
// These two do nothing unless a signal has been put off.
void throwIfInterrupted();
void dieIfInterrupted();

}  // namespace braid
