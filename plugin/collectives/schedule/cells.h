// Gives each chunk of each rank's memory a number. In place, an input chunk shares its number with an output chunk.
#pragma once

#include "collectives/schedule/schedule.h"

namespace braid::collective {

class Cells {
 public:
  // Empty for traffic, which names no chunks.
  struct Range {
    bool operator==(const Range&) const = default;

    size_t first = 0;
    size_t count = 0;

    size_t end() const { return first + count; }
  };

  struct Accesses {
    Range read;
    Range written;
  };

  Cells(const Schedule& schedule, bool inPlace) : geometry_(schedule), inPlace_(inPlace), starts_{0} {
    if (schedule.collective == Collective::kTraffic) return;
    for (const uint64_t scratch : schedule.scratchChunks) {
      starts_.push_back(starts_.back() + schedule.inputChunks() + schedule.outputChunks() + scratch);
    }
  }

  size_t size() const { return starts_.back(); }

  ChunkAddress resolve(int rank, ChunkAddress place) const {
    if (!inPlace_ || place.buffer != BufferKind::kInput) return place;
    return {BufferKind::kOutput, geometry_.homeBlock(rank) * geometry_.chunksPerBlock + place.chunk};
  }

  size_t at(int rank, ChunkAddress place) const {
    place = resolve(rank, place);
    return starts_[rank] + place.chunk + (place.buffer > BufferKind::kInput ? geometry_.inputChunks() : 0) +
           (place.buffer > BufferKind::kOutput ? geometry_.outputChunks() : 0);
  }

  // A copy of chunks onto themselves, as many schedules have when run in place, touches nothing.
  Accesses of(const Step& step) const {
    if (geometry_.collective == Collective::kTraffic) return {};
    Accesses accesses;
    if (step.reads()) accesses.read = {at(step.rank, step.from), step.count};
    if (step.writes()) accesses.written = {at(step.rank, step.to), step.count};
    return step.action == StepAction::kCopy && accesses.read == accesses.written ? Accesses{} : accesses;
  }

 private:
  Geometry geometry_;
  bool inPlace_;
  std::vector<size_t> starts_;
};

}  // namespace braid::collective
