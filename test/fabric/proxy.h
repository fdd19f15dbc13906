// The calls that one rank's NCCL proxy makes, iteration after iteration.
#pragma once

#include "workload.h"

namespace braid::fabric {

class Proxy {
 public:
  static size_t bufferBytes(const Workload& workload) {
    return 2 * workload.channels * kSlotsPerChannel * workload.slotBytes;
  }

  Proxy(Plugin& plugin, int rank, const Workload& workload, std::span<std::byte> buffer);

  // Takes on this rank's end of a stream. Add them in order of their rounds.
  void add(const Stream& stream, void* connection);
  void start(int iterations);
  // One pass over the channels. Returns whether a request completed.
  bool poll(Nanoseconds now);

  int iterationsLeft() const { return iterationsLeft_; }
  uint64_t bytesReceived() const { return bytesReceived_; }
  uint64_t messagesDone() const { return messagesDone_; }
  // The peers of the unfinished streams in the batches under way.
  void listAwaited(bool sends, std::vector<int>& peers) const;

 private:
  static constexpr size_t kLargestWindow = 8;

  // A step is one message from each source. It takes a request for each of them to send, and one in all to receive.
  struct End {
    Stream stream;
    void* connection;
    void* memory;
    size_t requestsInStep;
    size_t prepared = 0;  // steps that the GPU has begun to fill, or whose slots it has begun to empty
    size_t posted = 0;
    size_t done = 0;
    std::array<Nanoseconds, kLargestWindow> readyAt{};
    std::array<void*, kLargestWindow * Plugin::kLargestGroup> requests{};

    size_t stepsDone() const { return done / requestsInStep; }
    bool finished() const { return stepsDone() == stream.messages; }
    size_t bytesOf(size_t step) const { return std::min(stream.chunkBytes, stream.bytes - step * stream.chunkBytes); }
  };
  using Batch = std::vector<End>;

  // The batches of one channel and direction.
  struct Queue {
    bool sends;
    std::span<std::byte> slots;
    std::vector<Batch> batches;
    size_t next = 0;
    Nanoseconds gpuFreeAt{};

    bool finished() const { return next == batches.size(); }
  };

  void advance(Queue& queue);
  void prepare(Queue& queue, End& end, size_t window);
  bool hasInputs(const Stream& stream, size_t step) const;
  bool post(const Queue& queue, End& end, size_t firstSlot, size_t window);
  bool testOldest(const Queue& queue, End& end);

  Plugin& plugin_;
  int rank_;
  const Workload& workload_;
  std::span<std::byte> buffer_;
  std::vector<Queue> queues_;
  Nanoseconds now_{};
  int iterationsLeft_ = 0;
  uint64_t bytesReceived_ = 0;
  uint64_t messagesDone_ = 0;
};

}  // namespace braid::fabric
