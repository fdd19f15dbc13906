#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "common/clock.h"

namespace braid {

// Hands text to a function that may block, or raise SIGPIPE, on a thread that lasts only while text waits.
class BackgroundWriter : public std::enable_shared_from_this<BackgroundWriter> {
 public:
  // Text is dropped while so much waits.
  static constexpr size_t kMostQueuedBytes = 128 << 10;

  // `write` may throw.
  BackgroundWriter(const char* threadName, std::function<void(std::string_view)> write)
      : threadName_(threadName), write_(std::move(write)) {}

  // Returns false if earlier text is still being written.
  bool append(std::string_view text);
  void flush(Duration patience) const;
  // Why text has been lost since the last call, or nothing.
  std::string takeError();

 private:
  void writeQueued();

  const char* const threadName_;
  const std::function<void(std::string_view)> write_;
  std::mutex mutex_;
  std::string queued_;
  std::string error_;
  std::atomic<bool> writing_{false};
};

}  // namespace braid
