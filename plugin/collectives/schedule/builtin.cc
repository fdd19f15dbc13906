#include "collectives/schedule/builtin.h"

#include <algorithm>

#include "common/settings.h"

namespace braid::collective {
namespace {

constexpr int kUsualWidth = 4;

ChunkAddress inputAt(uint64_t chunk) { return {BufferKind::kInput, chunk}; }
ChunkAddress outputAt(uint64_t chunk) { return {BufferKind::kOutput, chunk}; }
ChunkAddress scratchAt(uint64_t chunk) { return {BufferKind::kScratch, chunk}; }

// In each round a rank sends to the next `width` ranks ahead on the ring, and hears from as many behind.
void planGroups(ExecutionPlan& plan, int width) {
  const int rank = plan.rank;
  const int ranks = plan.ranks;
  plan.straight = true;
  plan.stages.push_back({0, {{false, inputAt(rank), outputAt(rank), 1}}});
  for (int distance = 1; distance < ranks; ++distance) {
    if ((distance - 1) % width == 0) plan.stages.push_back({static_cast<uint32_t>((distance - 1) / width)});
    const int ahead = (rank + distance) % ranks;
    const int behind = (rank + ranks - distance) % ranks;
    plan.stages.back().transfers.push_back({true, ahead, inputAt(ahead), 1});
    plan.stages.back().transfers.push_back({false, behind, outputAt(behind), 1});
  }
}

// Each partition has a gateway for every rank of the job. It gathers the partition's blocks for that rank, and sends
// them as one message. Between equal partitions it is the rank in the same seat, and so on the same rail.
class TwoLevel {
 public:
  TwoLevel(ExecutionPlan& plan, const Partitions& partitions)
      : plan_(plan), partitions_(partitions), home_(partitions.around(plan.rank)), served_(home_.size()) {
    size_t line = 0;
    for (const std::vector<int>& members : partitions.all()) {
      for (size_t seat = 0; seat < members.size(); ++seat, ++line) {
        served_[&members == &home_ ? seat : line % home_.size()].push_back(members[seat]);
        if (members[seat] != plan.rank) continue;
        seat_ = seat;
        ring_ = line;
      }
    }
    // What is packed for a round lies at the start of the scratch, and what arrives lies after it.
    arrivals_ = std::max<uint64_t>(plan.ranks, served_[seat_].size() * home_.size());
    // Each of the two holds a partition's blocks for the ranks that one seat serves: its share of them, and two more.
    plan.mostScratchChunks = 2 * (plan.ranks + uint64_t{2} * partitions.layout().most);
  }

  void plan() {
    exchangeInside();
    exchangeAcross();
    std::erase_if(plan_.stages, [](const Stage& stage) { return stage.moves.empty() && stage.transfers.empty(); });
  }

 private:
  ChunkAddress claim(uint64_t first, uint64_t count) {
    plan_.scratchChunks = std::max(plan_.scratchChunks, first + count);
    return scratchAt(first);
  }

  ChunkAddress gatheredFrom(size_t seat, size_t turn) {
    return claim(arrivals_ + seat * served_[seat_].size() + turn, 1);
  }

  void exchangeInside() {
    Stage pack{0};
    Stage exchange{0};
    uint64_t packed = 0;
    for (size_t seat = 0; seat < home_.size(); ++seat) {
      if (seat == seat_) continue;
      exchange.transfers.push_back({true, home_[seat], scratchAt(packed), served_[seat].size()});
      exchange.transfers.push_back({false, home_[seat], gatheredFrom(seat, 0), served_[seat_].size()});
      for (const int target : served_[seat]) pack.moves.push_back({false, inputAt(target), claim(packed++, 1), 1});
    }
    plan_.stages = {pack, exchange};
  }

  void exchangeAcross() {
    Stage regroup{1};
    Stage exchange{1};
    Stage scatter{2};
    const size_t width = home_.size();
    for (size_t turn = 0; turn < served_[seat_].size(); ++turn) {
      const int target = served_[seat_][turn];
      for (size_t seat = 0; seat < width; ++seat) {
        regroup.moves.push_back({false, seat == seat_ ? inputAt(target) : gatheredFrom(seat, turn),
                                 target == plan_.rank ? outputAt(home_[seat]) : claim(turn * width + seat, 1), 1});
      }
      if (target != plan_.rank) exchange.transfers.push_back({true, target, scratchAt(turn * width), width});
    }

    uint64_t landed = arrivals_;
    for (const std::vector<int>& members : partitions_.all()) {
      if (&members == &home_) continue;
      const bool adjacent = members.back() - members.front() + size_t{1} == members.size();
      exchange.transfers.push_back({false, members[ring_ % members.size()],
                                    adjacent ? outputAt(members.front()) : scratchAt(landed), members.size()});
      if (adjacent) continue;
      for (const int source : members) scatter.moves.push_back({false, claim(landed++, 1), outputAt(source), 1});
    }
    plan_.stages.insert(plan_.stages.end(), {regroup, exchange, scatter});
  }

  ExecutionPlan& plan_;
  const Partitions& partitions_;
  const std::vector<int>& home_;
  std::vector<std::vector<int>> served_;  // by seat at home: the ranks whose gateway it is, itself among them
  size_t seat_ = 0;
  size_t ring_ = 0;  // this rank's place when the partitions stand in a row
  uint64_t arrivals_ = 0;
};

}  // namespace

std::optional<Builtin> Builtin::named(std::string_view name) {
  constexpr std::string_view kGrouped = "grouped:";
  const std::string plain = lowercase(name);
  if (plain == "direct") return Builtin(Kind::kDirect);
  if (plain == "two-level" || plain == "two_level") return Builtin(Kind::kTwoLevel);
  if (plain == "grouped") return Builtin(Kind::kGrouped, kUsualWidth);
  if (!plain.starts_with(kGrouped)) return std::nullopt;
  const std::optional<int64_t> width = parseInteger(name.substr(kGrouped.size()));
  if (!width || *width < 1 || *width > kMostRanks) {
    throw Error(Fault::kUsage, "'{}' has a bad width; give 1 to {}, as in grouped:4", printable(name), kMostRanks);
  }
  return Builtin(Kind::kGrouped, static_cast<int>(*width));
}

std::vector<Builtin> Builtin::contenders(const Partitions& partitions) {
  std::vector<Builtin> found;
  const tuner::Layout layout = partitions.layout();
  if (layout.domains == 1) return found;
  if (layout.most > 1) found.push_back(Builtin(Kind::kTwoLevel));
  for (const int width : {1, kUsualWidth, 16}) {
    if (width < layout.ranks - 1) found.push_back(Builtin(Kind::kGrouped, width));
  }
  return found;
}

std::string Builtin::name() const {
  if (kind_ == Kind::kGrouped) return text("grouped:{}", width_);
  return kind_ == Kind::kDirect ? "direct" : "two-level";
}

ExecutionPlan Builtin::plan(const Partitions& partitions, int rank) const {
  ExecutionPlan plan{{Collective::kAllToAll, partitions.ranks()}, rank};
  if (kind_ == Kind::kTwoLevel) {
    TwoLevel(plan, partitions).plan();
  } else {
    planGroups(plan, kind_ == Kind::kGrouped ? width_ : partitions.ranks());
  }
  return plan;
}

Schedule Builtin::schedule(const Partitions& partitions) const {
  const int ranks = partitions.ranks();
  if (uint64_t{1} * ranks * ranks > kMostSteps) throw pastLimit(kMostSteps, "steps");  // each block takes one at least
  Schedule schedule{{Collective::kAllToAll, ranks}, name()};
  schedule.scratchChunks.resize(ranks);
  for (int rank = 0; rank < ranks; ++rank) appendSteps(schedule, plan(partitions, rank));
  return schedule;
}

}  // namespace braid::collective
