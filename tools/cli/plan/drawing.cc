#include "cli/plan/drawing.h"

#include <algorithm>
#include <map>

#include "cli/plan/source.h"
#include "cli/shared/svg.h"
#include "cli/shared/text.h"

namespace braid::plan {
namespace {

using namespace collective;

constexpr size_t kMostCells = 100'000;
constexpr double kMargin = 36;
constexpr double kPageWidth = 960;

// What each sender has for each receiver, in chunks.
using Round = std::map<std::pair<int, int>, uint64_t>;

std::string lineOf(const ExecutionPlan& rankPlan, const Stage& stage) {
  const auto what = [&](ChunkAddress place, uint64_t count) {
    return rankPlan.collective == Collective::kTraffic ? text("{} bytes", count) : describeChunks(place, count);
  };
  std::string line;
  for (const LocalMove& move : stage.moves) {
    appendItem(line, text("{} {} {}", what(move.to, move.count), move.sums ? "+=" : "=", what(move.from, move.count)));
  }
  for (const bool sends : {true, false}) {
    for (const PeerTransfer& transfer : stage.transfers) {
      if (transfer.sends != sends) continue;
      appendItem(line, text("{} {} {}", what(transfer.place, transfer.count), sends ? "->" : "<-", transfer.peer));
    }
  }
  return line;
}

std::map<uint32_t, Round> roundsOf(std::span<const ExecutionPlan> rankPlans) {
  std::map<uint32_t, Round> rounds;
  size_t cells = 0;
  for (const ExecutionPlan& rankPlan : rankPlans) {
    for (const Stage& stage : rankPlan.stages) {
      for (const PeerTransfer& transfer : stage.transfers) {
        if (!transfer.sends && rankPlans.size() > 1) continue;
        if (++cells > kMostCells) {
          throw Error(Fault::kUsage, "a picture holds at most {} messages; give --rank, or leave out -o", kMostCells);
        }
        const auto pair =
            transfer.sends ? std::pair(rankPlan.rank, transfer.peer) : std::pair(transfer.peer, rankPlan.rank);
        rounds[stage.round][pair] += transfer.count;
      }
    }
  }
  return rounds;
}

std::string drawRound(const Round& round, int ranks, double cell, uint64_t largest) {
  const double side = cell * ranks;
  std::string svg = text("<rect width='{0:.1f}' height='{0:.1f}' fill='#f3f4f6'/>\n", side);
  for (int rank = 0; rank < ranks; rank += cell >= 14 ? 1 : (ranks + 3) / 4) {
    const double middle = (rank + 0.5) * cell;
    svg += svgText(middle, -4, std::to_string(rank), "text-anchor='middle' fill='#555'");
    svg += svgText(-4, middle + 3, std::to_string(rank), "text-anchor='end' fill='#555'");
  }
  for (const auto& [pair, count] : round) {
    const double x = pair.second * cell;
    const double y = pair.first * cell;
    svg += text("<rect x='{0:.2f}' y='{1:.2f}' width='{2:.2f}' height='{2:.2f}' fill='#1d4ed8' opacity='{3:.2f}'/>\n",
                x, y, cell * 0.94, 0.5 + 0.5 * static_cast<double>(count) / static_cast<double>(largest));
    const std::string label = shortNumber(static_cast<double>(count));
    if (kLetterWidth * 10 * static_cast<double>(label.size()) < cell - 2) {
      svg += svgText(x + cell * 0.47, y + cell * 0.47 + 3.5, label, "text-anchor='middle' fill='white'");
    }
  }
  return svg;
}

}  // namespace

std::string summaryOf(const Schedule& schedule) {
  std::string summary = text("{}: {} among {}", plainAscii(schedule.name.empty() ? "schedule" : schedule.name),
                             nameOf(schedule.collective), counted(schedule.ranks, "rank"));
  if (schedule.collective != Collective::kTraffic) {
    summary += text(", {} in a block, {}", counted(schedule.chunksPerBlock, "chunk"),
                    !schedule.inPlace     ? "out of place"
                    : schedule.outOfPlace ? "in and out of place"
                                          : "in place");
  }
  return text("{}, {}", summary, counted(schedule.steps.size(), "step"));
}

std::string drawText(const Schedule& schedule, std::span<const ExecutionPlan> rankPlans) {
  std::map<uint32_t, std::string> rounds;
  for (const ExecutionPlan& rankPlan : rankPlans) {
    for (const Stage& stage : rankPlan.stages) {
      rounds[stage.round] += text("  rank {:<4} {}\n", rankPlan.rank, lineOf(rankPlan, stage));
    }
  }
  std::string page = summaryOf(schedule) + "\n";
  if (schedule.collective == Collective::kTraffic) page += text("{}\n", kTrafficNotice);
  for (const auto& [round, lines] : rounds) page += text("\nRound {}\n{}", round, lines);
  return page;
}

std::string drawSvg(const Schedule& schedule, std::span<const ExecutionPlan> rankPlans) {
  const std::map<uint32_t, Round> rounds = roundsOf(rankPlans);
  uint64_t largest = 1;
  for (const auto& [number, round] : rounds) {
    for (const auto& [pair, count] : round) largest = std::max(largest, count);
  }
  const double cell = std::min(std::max(180.0 / schedule.ranks, 6.0), (kPageWidth - 2 * kMargin) / schedule.ranks);
  const double pitch = cell * schedule.ranks + kMargin;
  const size_t columns = std::max<size_t>((kPageWidth - kMargin) / pitch, 1);

  std::string svg = svgHeading(kMargin, 24, summaryOf(schedule), 14, kPageWidth - 2 * kMargin);
  svg += svgText(kMargin, 40,
                 text("Senders run down and receivers across. A number counts {}; more is darker.",
                      schedule.collective == Collective::kTraffic ? "bytes" : "chunks"));
  size_t panel = 0;
  double top = 0;
  for (const auto& [number, round] : rounds) {
    const size_t row = panel / columns;
    top = 90 + static_cast<double>(row) * (pitch + 14);
    svg += text("<g transform='translate({:.1f} {:.1f})'>\n{}{}</g>\n",
                kMargin + static_cast<double>(panel++ % columns) * pitch, top,
                svgText(0, -20, text("Round {}", number), "font-weight='bold'"),
                drawRound(round, schedule.ranks, cell, largest));
  }
  return svgPage(kPageWidth, top + pitch, svg);
}

}  // namespace braid::plan
