// What the stand-ins for libcuda and libnccl share. Their ranks are threads, and so are their streams.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <mutex>

namespace fake {

using Work = std::function<void()>;

struct Stream;

// The work that it was last recorded after.
class Event {
 public:
  void record(Stream* stream);
  void makeWait(Stream* stream) const;
  void await() const;

  struct Graph* capture = nullptr;  // that it was last recorded in, for that graph's own branches

 private:
  std::shared_future<void> last() const;

  mutable std::mutex mutex_;
  std::shared_future<void> last_;
};

// Runs `launch` now, or if the stream is being captured, whenever its graph is launched.
void issue(Stream* stream, const std::function<void(Stream*)>& launch);
// For `launch` to call.
void enqueue(Stream* stream, Work work);
// `stream` waits for all that `other` has been given.
void join(Stream* stream, Stream* other);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "fake GPU: %s\n", what);
  std::abort();
}

}  // namespace fake
