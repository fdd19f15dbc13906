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
// CUDA cannot add to a word from the host, so this reads it and writes the sum. One copier serves the process, which
// makes the additions of all peers accumulate.
class WindowCopier {
 public:
  // Each is a stream, so that nothing small waits behind anything large.
  enum Lane : uint8_t { kSmallDownloads, kDownloads, kUploads, kToSelf, kLanes };

  struct Mark {
    Lane lane = kLanes;
    uint64_t number = 0;  // 0 is always reached
  };

  struct Signal {
    std::byte* word;
    uint64_t value;
    bool adds;
    bool isOursAlone;  // so its value can be remembered
  };
  // Counts small uploads and signals. 0 is always finished.
  using Ticket = uint64_t;

  explicit WindowCopier(std::unique_ptr<CopyContext> context);

  std::shared_ptr<void> pin(std::span<std::byte> pages) { return context_->pin(pages); }

  void download(Lane lane, std::byte* host, std::span<const std::byte> device);
  void upload(Lane lane, std::byte* device, std::span<const std::byte> host);
  Mark mark(Lane lane);
  bool reached(Mark mark);

  // A signal lands after all of these that came before it. They make progress in finished().
  Ticket uploadSmall(std::byte* device, std::span<const std::byte> host);
  Ticket signal(const Signal& signal);
  bool finished(Ticket ticket);

  // Waits until all that has been begun is over, or has failed.
  void settle() noexcept;
  // For memory that is about to have another use.
  void forget(std::span<std::byte> window);

 private:
  static constexpr size_t kMostInRound = 512;

  struct Checkpoint {
    uint64_t mark;
    Ticket covers;
  };

  void beginRound();
  void endRound();
  auto guarded(const auto& body);

  const std::unique_ptr<CopyContext> context_;
  const MappedPages read_{kMostInRound * sizeof(uint64_t)};
  const std::shared_ptr<void> pinned_;
  std::array<std::unique_ptr<CopyStream>, kLanes> lanes_;
  const std::unique_ptr<CopyStream> ordered_;

  std::mutex mutex_;
  std::optional<Error> failure_;
  Ticket issued_ = 0;
  Ticket inRounds_ = 0;
  Ticket finished_ = 0;
  std::deque<std::pair<Ticket, Signal>> waiting_;
  // A round reads the words whose values it lacks, and then writes all of its signals in one call.
  std::vector<Signal> round_;
  std::vector<std::byte*> unknown_;
  uint64_t readMark_ = 0;  // 0 between rounds
  std::map<std::byte*, uint64_t> values_;
  std::vector<CopyStream::Store> stores_;
  std::deque<Checkpoint> checkpoints_;
};

}  // namespace braid::gpu
