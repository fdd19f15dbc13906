#include "collectives/schedule/checker.h"

namespace braid::collective {
namespace {

void checkPlace(const Schedule& schedule, StepId id, ChunkAddress place) {
  const Step& step = schedule.steps[id];
  const uint64_t chunks = place.buffer == BufferKind::kInput    ? schedule.inputChunks()
                          : place.buffer == BufferKind::kOutput ? schedule.outputChunks()
                                                                : schedule.scratchChunks[step.rank];
  if (place.chunk >= chunks || step.count > chunks - place.chunk) {
    throw Error(Fault::kUsage, "{} reaches past the {}, which has {} chunks", schedule.describe(id),
                nameOf(place.buffer), chunks);
  }
}

void checkStep(const Schedule& schedule, StepId id) {
  const Step& step = schedule.steps[id];
  if (step.communicates() && (step.peer < 0 || step.peer >= schedule.ranks || step.peer == step.rank)) {
    throw Error(Fault::kUsage, "{} needs another of the ranks 0 to {} as its peer", schedule.describe(id),
                schedule.ranks - 1);
  }
  if (schedule.collective == Collective::kTraffic || step.action == StepAction::kWait) return;
  if (step.count == 0) throw Error(Fault::kUsage, "{} moves no chunk; remove it", schedule.describe(id));
  if (step.reads()) checkPlace(schedule, id, step.from);
  if (step.writes()) checkPlace(schedule, id, step.to);
}

// Before anything is allocated by these counts.
void checkLimits(const Schedule& schedule) {
  uint64_t dependencies = 0;
  for (const Step& step : schedule.steps) dependencies += step.after.size();
  if (dependencies > kMostDependencies) throw pastLimit(kMostDependencies, "dependencies");
  if (schedule.collective == Collective::kTraffic) return;

  uint64_t chunks = 0;
  for (const uint64_t scratch : schedule.scratchChunks) {
    chunks += schedule.inputChunks() + schedule.outputChunks() + scratch;
    if (chunks > kMostChunks) throw pastLimit(kMostChunks, "chunks in its buffers");
  }
  uint64_t moved = 0;
  for (const Step& step : schedule.steps) moved += step.action == StepAction::kWait ? 0 : step.count;
  if (moved > kMostChunksMoved) throw pastLimit(kMostChunksMoved, "chunks in its steps");
}

}  // namespace

StepOrder check(const Schedule& schedule) {
  for (StepId id = 0; id < schedule.steps.size(); ++id) checkStep(schedule, id);
  checkLimits(schedule);
  StepOrder order = StepOrder::of(schedule);
  for (const bool inPlace : {false, true}) {
    if (!(inPlace ? schedule.inPlace : schedule.outOfPlace)) continue;
    try {
      checkRaces(schedule, order, inPlace);
      if (schedule.collective != Collective::kTraffic) checkContents(schedule, order, inPlace);
    } catch (const Error& error) {
      throw schedule.inPlace && schedule.outOfPlace ? error.within(inPlace ? "in place" : "out of place") : error;
    }
  }
  return order;
}

}  // namespace braid::collective
