// How a stand-in for NCCL puts its own work on the fake libcuda's streams. Any thread may call these.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>

namespace fakecuda {

// CUstream, CUevent and the others point to these.
struct FakeContext;
struct FakeGraph;
class FakeStream;

// Stands for the work that it was last recorded after.
class FakeEvent {
 public:
  void record(FakeStream* stream);
  void makeWait(FakeStream* stream) const;
  // These two return a CUresult.
  int query() const;
  int await() const;

  FakeContext* context = nullptr;
  FakeGraph* capture = nullptr;  // It was last recorded in this graph, for the graph's own branches.
  double clockUs = 0;

 private:
  std::shared_ptr<FakeStream> stream_;
  uint64_t position_ = 0;
};

// Runs `launch` now, or if the stream is being captured, whenever its graph is launched. It must not block.
void issue(FakeStream* stream, const std::function<void(FakeStream*)>& launch);
// For `launch` to call. The kernel runs on the stream's own thread, and may block.
void enqueueKernel(FakeStream* stream, std::function<void()> kernel);
// Makes `stream` wait for all that `other` has been given.
void join(FakeStream* stream, FakeStream* other);

// Events are timed by a clock that only this moves.
void advanceClock(double microseconds);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "fake GPU: %s\n", what);
  std::abort();
}

}  // namespace fakecuda
