#include "stream.h"

#include <utility>

namespace fakecuda {

void FakeStream::push(Task task) {
  if (task.mayBlock && !thread_.joinable()) thread_ = std::thread([this] { runOnThread(); });
  queue_.push_back(std::move(task));
  changed_.notify_all();
}

CuResult FakeStream::query(uint64_t position) {
  while (error_ == kSuccess && done_ < position) {
    if (thread_.joinable() || machine_.isStalled(*context)) return kNotReady;
    finishTask(queue_.front().run());
  }
  return error_;
}

CuResult FakeStream::await(uint64_t position) {
  while (query(position) == kNotReady) (thread_.joinable() ? changed_ : machine_.controlsChanged).wait(machine_.mutex);
  return error_;
}

void FakeStream::close() {
  if (thread_.joinable()) {
    await(end());
    closing_ = true;
    changed_.notify_all();
    std::thread thread = std::move(thread_);
    machine_.mutex.unlock();
    thread.join();
    machine_.mutex.lock();
  }
  query(end());
}

void FakeStream::finishTask(CuResult result) {
  error_ = result;
  queue_.pop_front();
  ++done_;
  changed_.notify_all();
}

void FakeStream::runOnThread() {
  std::unique_lock lock(machine_.mutex);
  while (true) {
    changed_.wait(lock, [&] { return hasWork() || closing_; });
    if (closing_) return;
    const Task task = std::move(queue_.front());
    if (task.mayBlock) lock.unlock();
    const CuResult result = task.run();
    if (task.mayBlock) lock.lock();
    finishTask(result);
  }
}

void FakeEvent::record(FakeStream* stream) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  stream_ = stream->shared_from_this();
  position_ = stream->end();
  clockUs = FakeMachine::get().clockUs;
}

void FakeEvent::makeWait(FakeStream* stream) const {
  const std::lock_guard lock(FakeMachine::get().mutex);
  if (stream_ != nullptr && stream_.get() != stream) enqueueKernel(stream, [recorded = *this] { recorded.await(); });
}

int FakeEvent::query() const {
  const std::lock_guard lock(FakeMachine::get().mutex);
  return stream_ != nullptr ? stream_->query(position_) : kSuccess;
}

int FakeEvent::await() const {
  const std::lock_guard lock(FakeMachine::get().mutex);
  const std::shared_ptr<FakeStream> stream = stream_;  // The event may be recorded again meanwhile.
  return stream != nullptr ? stream->await(position_) : kSuccess;
}

void issue(FakeStream* stream, const std::function<void(FakeStream*)>& launch) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  if (stream->capture == nullptr) return launch(stream);
  stream->capture->nodes.push_back(launch);
}

void enqueueKernel(FakeStream* stream, std::function<void()> kernel) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  const auto run = [kernel = std::move(kernel)] {
    kernel();
    return kSuccess;
  };
  stream->push({run, true});
}

void join(FakeStream* stream, FakeStream* other) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  require(stream->capture == other->capture, "a group has streams both in a capture and outside it");
  if (stream->capture != nullptr) return;
  FakeEvent event;
  event.record(other);
  event.makeWait(stream);
}

void advanceClock(double microseconds) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  FakeMachine::get().clockUs += microseconds;
}

}  // namespace fakecuda
