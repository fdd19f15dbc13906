// The calls that one rank's NCCL proxy makes, iteration after iteration.
#pragma once

#include "plugin.h"
#include "schedule.h"

namespace braid::fabric {

class Proxy {
 public:
  static constexpr size_t bufferBytes(int channels) { return 2 * channels * kSlotsPerChannel * kSlotBytes; }

  // With `wholeSlots`, a receive offers its whole slot, as in NCCL 2.29 and later.
  Proxy(Plugin& plugin, int rank, int channels, std::span<std::byte> buffer, bool wholeSlots);

  // Takes on this rank's end of a stream. Add them in order of their rounds.
  void add(const Stream& stream, void* connection);
  void start(int iterations);
  // One pass over the channels. Returns whether a request completed.
  bool poll();

  int iterationsLeft() const { return iterationsLeft_; }
  uint64_t bytesReceived() const { return bytesReceived_; }
  uint64_t messagesDone() const { return messagesDone_; }
  // The peers of the unfinished streams in the batches under way.
  void listAwaited(bool sends, std::vector<int>& peers) const;

 private:
  static constexpr size_t kLargestWindow = 8;

  struct End {
    Stream stream;
    void* connection;
    void* memory;
    size_t posted = 0;
    size_t done = 0;
    std::array<void*, kLargestWindow> requests{};

    bool finished() const { return done == stream.messages; }
    size_t bytesOf(size_t message) const {
      return std::min(stream.chunkBytes, stream.bytes - message * stream.chunkBytes);
    }
  };
  using Batch = std::vector<End>;

  // The batches of one channel and direction.
  struct Queue {
    bool sends;
    std::span<std::byte> slots;
    std::vector<Batch> batches;
    size_t next = 0;

    bool finished() const { return next == batches.size(); }
  };

  void advance(Queue& queue);
  bool post(const Queue& queue, End& end, size_t firstSlot, size_t window);
  void testOldest(const Queue& queue, End& end);

  Plugin& plugin_;
  int rank_;
  std::span<std::byte> buffer_;
  bool wholeSlots_;
  std::vector<Queue> queues_;
  int iterationsLeft_ = 0;
  uint64_t bytesReceived_ = 0;
  uint64_t messagesDone_ = 0;
};

}  // namespace braid::fabric
