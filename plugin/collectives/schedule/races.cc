// Two steps race if they may run in either order, and either share a chunk that one writes or share a connection.
#include "collectives/schedule/cells.h"
#include "collectives/schedule/checker.h"
#include "collectives/schedule/precedence.h"

namespace braid::collective {
namespace {

// Who last wrote each cell, and who has read it since.
class History {
 public:
  explicit History(size_t cells) : writers_(cells, kNoStep), lastReads_(cells, kNoRead) {}

  // Adds to `rivals` the steps that must come before this one.
  void record(StepId id, const Cells::Accesses& accesses, std::vector<StepId>& rivals) {
    const auto note = [&](StepId rival) {
      if (rival != kNoStep && (rivals.empty() || rivals.back() != rival)) rivals.push_back(rival);
    };
    for (size_t cell = accesses.read.first; cell < accesses.read.end(); ++cell) {
      note(writers_[cell]);
      reads_.push_back({id, lastReads_[cell]});
      lastReads_[cell] = reads_.size() - 1;
    }
    for (size_t cell = accesses.written.first; cell < accesses.written.end(); ++cell) {
      note(writers_[cell]);
      for (uint32_t read = lastReads_[cell]; read != kNoRead; read = reads_[read].before) note(reads_[read].step);
      writers_[cell] = id;
      lastReads_[cell] = kNoRead;
    }
  }

 private:
  static constexpr uint32_t kNoRead = UINT32_MAX;

  struct Read {
    StepId step;
    uint32_t before;
  };

  std::vector<StepId> writers_;
  std::vector<uint32_t> lastReads_;
  std::vector<Read> reads_;
};

}  // namespace

void checkRaces(const Schedule& schedule, const Order& order, bool inPlace) {
  const Cells cells(schedule, inPlace);
  History history(cells.size());
  Precedence precedence(schedule, order);
  std::vector<StepId> rivals;
  for (const StepId id : order.sequence) {
    const Step& step = schedule.steps[id];
    const Cells::Accesses accesses = cells.of(step);
    if (accesses.read.first < accesses.written.end() && accesses.written.first < accesses.read.end()) {
      throw Error(Fault::kUsage, "{} writes chunks that it reads; go through the scratch", schedule.describe(id));
    }

    const auto race = [&](StepId rival, std::string_view shared) {
      return Error(Fault::kUsage, "race: {} and {} share {}, and may run in either order; make one depend on the other",
                   schedule.describe(id), schedule.describe(rival), shared);
    };
    const StepId previous = order.previous[id];
    if (previous != kNoStep && !precedence.beginsAfter(id, previous)) throw race(previous, "a peer and a channel");
    rivals.clear();
    history.record(id, accesses, rivals);
    const StepId rival = precedence.findUnordered(id, rivals);
    if (rival != kNoStep) throw race(rival, "a chunk that one of them writes");
  }
}

}  // namespace braid::collective
