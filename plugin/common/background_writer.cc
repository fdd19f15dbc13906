#include "common/background_writer.h"

#include <utility>

#include "common/system.h"

namespace braid {

bool BackgroundWriter::append(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (queued_.size() < kMostQueuedBytes) queued_ += text;
  if (writing_) return false;
  try {
    startDetachedThread(threadName_, [self = shared_from_this()] { self->writeQueued(); });
    writing_ = true;
  } catch (const std::exception& error) {
    error_ = std::string("cannot start its thread: ") + error.what();
  }
  return true;
}

// It takes no lock, since a signal handler may call exit() on a thread that holds it.
void BackgroundWriter::flush(Duration patience) const {
  const SteadyClock clock;
  for (const Time end = clock.now() + patience; writing_ && clock.now() < end;) std::this_thread::yield();
}

std::string BackgroundWriter::takeError() {
  const std::lock_guard lock(mutex_);
  return std::exchange(error_, {});
}

void BackgroundWriter::writeQueued() {
  std::unique_lock lock(mutex_);
  while (!queued_.empty()) {
    const std::string text = std::exchange(queued_, {});
    lock.unlock();
    std::string error;
    try {
      write_(text);
    } catch (const std::exception& caught) {
      error = caught.what();
    }
    lock.lock();
    if (!error.empty()) error_ = error;
  }
  writing_ = false;
}

}  // namespace braid
