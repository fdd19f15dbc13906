// Streams run behind the host and beside each other, so work that is not ordered can go wrong.
//
// While a stream has had only copies it has no thread, and its work is done when someone asks how far it is. That lets
// a test say when each copy happens. A kernel or a wait may block, so the first of those gives the stream a thread.
#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "machine.h"

namespace fakecuda {

// It runs its nodes in the order of their capture.
struct FakeGraph {
  unsigned long long id;
  std::vector<FakeStream*> streams;
  std::vector<std::function<void(FakeStream*)>> nodes;
  std::vector<std::function<void()>> destructors;
};

// The caller holds the machine's mutex, and for the calls that block it holds it only once.
class FakeStream : public std::enable_shared_from_this<FakeStream> {
 public:
  struct Task {
    std::function<CuResult()> run;
    bool mayBlock;  // If so, it runs without the mutex.
  };

  explicit FakeStream(FakeContext* ownContext) : context(ownContext) {}

  void push(Task task);
  // A position counts the tasks before it.
  uint64_t end() const { return done_ + queue_.size(); }
  // Returns kNotReady until the stream has reached the position. An error is final.
  CuResult query(uint64_t position);
  CuResult await(uint64_t position);
  // Does what is left, unless the stream is stalled, and ends the thread.
  void close();

  FakeContext* const context;
  FakeGraph* capture = nullptr;

 private:
  bool hasWork() const { return !queue_.empty() && error_ == kSuccess; }
  void finishTask(CuResult result);
  void runOnThread();

  FakeMachine& machine_ = FakeMachine::get();
  std::deque<Task> queue_;
  uint64_t done_ = 0;
  CuResult error_ = kSuccess;
  bool closing_ = false;
  std::condition_variable_any changed_;
  std::thread thread_;
};

}  // namespace fakecuda
