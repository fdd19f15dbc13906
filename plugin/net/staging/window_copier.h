#pragma once

#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "common/error.h"
#include "common/mapped_pages.h"
#include "net/staging/copy_context.h"

namespace braid::gpu {

// The copies and signals of one-sided traffic on one GPU, while the program's kernels spin. Any thread may call it, and
// only settle() waits. After an error all calls throw.
//
// Each piece of work on a stream ends with a barrier that waits for the GPU's reads of host memory. While kernels poll
// there, as in GIN's flush, that takes 2 us for each polling warp. So work is gathered, and goes in few batches.
//
// CUDA cannot add to a word from the host, so this reads it and writes the sum. One copier serves the process, which
// makes the additions of all peers accumulate.
class WindowCopier {
 public:
  // Each is a stream, so that nothing small waits behind anything large. On one, uploads follow earlier downloads.
  enum Lane : uint8_t {
    kSmallDownloads,
    kDownloads,
    kUploads,
    kToSelf,
    kSignals,  // and the small uploads that they must follow
    kLanes,
  };

  struct Ticket {
    Lane lane = kSignals;
    uint64_t number = 0;  // 0 is always finished
  };

  struct Signal {
    std::byte* word;
    uint64_t value;
    bool adds;
    bool isOursAlone;  // so its value can be remembered
  };

  explicit WindowCopier(std::unique_ptr<CopyContext> context);

  std::shared_ptr<void> pin(std::span<std::byte> pages) { return context_->pin(pages); }

  // These only queue.
  Ticket download(Lane lane, std::byte* host, std::span<const std::byte> device);
  Ticket upload(Lane lane, std::byte* device, std::span<const std::byte> host);
  Ticket signal(const Signal& signal);

  // Begins what is queued, where the stream has caught up. Call it again and again.
  void flush() noexcept;
  bool finished(Ticket ticket);

  // Waits until all that has been queued is over, or has failed.
  void settle() noexcept;
  // For memory that is about to have another use.
  void forget(std::span<std::byte> window);

 private:
  static constexpr size_t kMostSignalsInBatch = 512;

  struct Batch {
    uint64_t mark;
    uint64_t lastTicket;
  };

  struct Queue {
    bool reaches(uint64_t ticket);

    std::unique_ptr<CopyStream> stream;
    std::vector<CopyStream::Copy> downloads;
    std::vector<CopyStream::Copy> uploads;
    std::deque<Batch> inFlight;
    uint64_t queued = 0;
    uint64_t begun = 0;
    uint64_t finished = 0;
  };

  void begin(Queue& queue);
  void readUnknownWords(Queue& queue);
  void storeSignals(Queue& queue);
  auto guarded(const auto& body);

  const std::unique_ptr<CopyContext> context_;
  const MappedPages read_{kMostSignalsInBatch * sizeof(uint64_t)};
  const std::shared_ptr<void> pinned_;

  std::mutex mutex_;
  std::optional<Error> failure_;
  std::array<Queue, kLanes> queues_;

  std::vector<CopyStream::Store> stores_;
  std::deque<std::pair<uint64_t, Signal>> queuedSignals_;  // with their tickets
  // A batch of signals first reads the words whose values it lacks.
  std::vector<Signal> signals_;
  std::vector<CopyStream::Copy> reads_;
  uint64_t readMark_ = 0;  // 0 unless it waits for those
  std::map<const std::byte*, uint64_t> values_;
};

}  // namespace braid::gpu
