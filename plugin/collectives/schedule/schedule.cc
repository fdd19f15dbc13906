#include "collectives/schedule/schedule.h"

#include <array>

#include "common/fingerprint.h"

namespace braid::collective {
namespace {

constexpr std::array<std::string_view, 4> kCollectiveNames{"alltoall", "allgather", "allreduce", "traffic"};

std::string describeAction(const Step& step, bool traffic) {
  const auto what = [&](ChunkAddress place) {
    return traffic ? text("{} bytes", step.count) : describeChunks(place, step.count);
  };
  switch (step.action) {
    case StepAction::kSend:
      return text("send {} to rank {}", what(step.from), step.peer);
    case StepAction::kReceive:
      return text("receive {} from rank {}", what(step.to), step.peer);
    case StepAction::kCopy:
      return text("copy {} to {}", what(step.from), what(step.to));
    case StepAction::kSum:
      return text("add {} to {}", what(step.from), what(step.to));
    case StepAction::kWait:
      break;
  }
  return "wait";
}

}  // namespace

StepId Schedule::add(Step step) {
  if (steps.size() == kMostSteps) throw pastLimit(kMostSteps, "steps");
  steps.push_back(std::move(step));
  return steps.size() - 1;
}

ChunkAddress Schedule::reserve(int rank, uint64_t count) {
  const ChunkAddress place{BufferKind::kScratch, scratchChunks[rank]};
  scratchChunks[rank] += count;
  return place;
}

std::string Schedule::describe(StepId id) const {
  const Step& step = steps[id];
  return text("rank {}, {}{} {} ({})", step.rank, step.label.block < 0 ? "" : text("block {}, ", step.label.block),
              stepWord, step.label.number, describeAction(step, collective == Collective::kTraffic));
}

uint64_t Schedule::digest() const {
  uint64_t hash = fingerprint(name);
  const auto mix = [&](auto... values) {
    const std::array words{hash, static_cast<uint64_t>(values)...};
    hash = fingerprint({reinterpret_cast<const char*>(words.data()), sizeof words});
  };
  mix(collective, ranks, chunksPerBlock, inPlace, outOfPlace, sizes.least, sizes.most);
  for (const Step& step : steps) {
    mix(step.rank, step.action, step.peer, step.channel, step.from.buffer, step.from.chunk, step.to.buffer,
        step.to.chunk, step.count);
    for (const StepId earlier : step.after) mix(earlier);
  }
  return hash;
}

std::string_view nameOf(Collective collective) { return kCollectiveNames[static_cast<size_t>(collective)]; }

std::string_view nameOf(BufferKind buffer) {
  constexpr std::array<std::string_view, 3> kNames{"input", "output", "scratch"};
  return kNames[static_cast<size_t>(buffer)];
}

Collective parseCollective(std::string_view name) {
  std::string plain = lowercase(trim(name));
  std::erase_if(plain, [](char letter) { return letter == '_' || letter == '-'; });
  for (const Collective collective : {Collective::kAllToAll, Collective::kAllGather, Collective::kAllReduce}) {
    if (plain == nameOf(collective)) return collective;
  }
  throw Error(Fault::kUsage, "the collective is '{}'; Braid runs alltoall, allgather and allreduce",
              printable(name.substr(0, 40)));
}

std::string describeChunks(ChunkAddress place, uint64_t count) {
  if (count <= 1) return text("{} {}", nameOf(place.buffer), place.chunk);
  return text("{} {}-{}", nameOf(place.buffer), place.chunk, place.chunk + count - 1);
}

Error pastLimit(uint64_t limit, std::string_view what) {
  return {Fault::kUsage, "the schedule has over {} {}, which is Braid's limit; use fewer ranks or chunks", limit, what};
}

}  // namespace braid::collective
