#include <random>

#include "collectives/schedule/builtin.h"
#include "collectives/schedule/checker.h"
#include "collectives/schedule/formats.h"
#include "lockstep.h"
#include "refusal.h"
#include "samples.h"

namespace braid::collective {
namespace {

using testing::HasSubstr;

Builtin builtinNamed(const char* name) { return Builtin::named(name).value(); }  // NOLINT(bugprone-unchecked-*)

std::vector<ExecutionPlan> plansOf(const char* name, const Partitions& partitions) {
  std::vector<ExecutionPlan> plans(partitions.ranks());
  for (int rank = 0; rank < partitions.ranks(); ++rank) plans[rank] = builtinNamed(name).plan(partitions, rank);
  return plans;
}

std::vector<ExecutionPlan> plansOf(const std::string& xml) {
  const Schedule schedule = parseMsccl(xml, "file");
  return lower(schedule, check(schedule));
}

TEST(Builtins, AreProvedAndRightForAnyRanksAndPartitions) {
  std::mt19937 random(1);
  for (int ranks = 1; ranks <= 13; ++ranks) {
    std::vector<uint64_t> scattered(ranks);
    for (uint64_t& key : scattered) key = random() % 4;
    const std::vector<std::pair<const char*, Partitions>> cases{
        {"direct", Partitions::inRuns(ranks, 4)},    {"grouped:1", Partitions::inRuns(ranks, 4)},
        {"grouped:3", Partitions::inRuns(ranks, 4)}, {"two-level", Partitions::inRuns(ranks, 1)},
        {"two-level", Partitions::inRuns(ranks, 4)}, {"two-level", Partitions(scattered)}};
    for (const auto& [name, partitions] : cases) {
      SCOPED_TRACE(name);
      const Schedule schedule = builtinNamed(name).schedule(partitions);
      for (const bool inPlace : {false, true}) expectRight(plansOf(name, partitions), 3, inPlace);
      for (const bool inPlace : {false, true}) expectRight(plansOf(name, partitions), 21, inPlace, 3000);
      for (const ExecutionPlan& plan : plansOf(name, partitions)) {
        EXPECT_LE(plan.scratchChunks, plan.mostScratchChunks);
      }
      expectRight(lower(schedule, check(schedule)), 1, false);
    }
  }
}

TEST(Builtins, TwoLevelSendsOneMessageToEachOtherPartitionOnItsOwnRail) {
  for (const ExecutionPlan& plan : plansOf("two-level", Partitions::inRuns(12, 4))) {
    std::vector<int> far;
    for (const Stage& stage : plan.stages) {
      for (const PeerTransfer& transfer : stage.transfers) {
        if (!transfer.sends || transfer.peer / 4 == plan.rank / 4) continue;
        EXPECT_EQ(transfer.peer % 4, plan.rank % 4);
        EXPECT_EQ(transfer.count, 4);
        far.push_back(transfer.peer);
      }
    }
    EXPECT_EQ(far.size(), 2);
  }
}

TEST(Builtins, GroupsKeepTheirWidthThroughAFile) {
  const Schedule schedule = builtinNamed("grouped:3").schedule(Partitions::inRuns(8, 8));
  std::vector<std::vector<int>> groups;
  const std::vector<ExecutionPlan> plans = plansOf(formatMsccl(schedule, check(schedule)));
  for (const Stage& stage : plans[6].stages) {
    if (!stage.transfers.empty()) groups.emplace_back();
    for (const PeerTransfer& transfer : stage.transfers) {
      if (transfer.sends) groups.back().push_back(transfer.peer);
    }
  }
  for (std::vector<int>& group : groups) std::ranges::sort(group);
  EXPECT_EQ(groups, (std::vector<std::vector<int>>{{0, 1, 7}, {2, 3, 4}, {5}}));
}

TEST(Schedules, LoseNothingAtAnySizeInOrOutOfPlace) {
  for (const int ranks : {2, 3, 5}) {
    for (const std::string& xml : samples::all(ranks)) {
      SCOPED_TRACE(xml.substr(0, xml.find('\n')));
      expectRightAtAllSizes(plansOf(xml));
    }
  }
}

TEST(Schedules, NeedNoStagingWhenTheCallFitsThem) {
  const ExecutionPlan plan = plansOf("direct", Partitions::inRuns(2, 2))[0];
  Words input(2);
  Words output(2);
  RecordingBackend backend;
  run(plan, Operands{bytesOf(input), bytesOf(output), 1, Type::kUint32}, backend);
  EXPECT_THAT(backend.memory, testing::IsEmpty());
  EXPECT_THAT(refusalOf([&] {
                run(plan, Operands{nullptr, nullptr, SIZE_MAX, Type::kInt64}, backend);
              }),
              HasSubstr("counts are in elements"));
}

// Blocks lie in reverse order, with a gap after each.
struct UnevenRank {
  UnevenRank(int rank, int ranks, const auto& countOf) : sendOffsets(ranks), receiveOffsets(ranks) {
    for (int peer = 0; peer < ranks; ++peer) {
      sendCounts.push_back(countOf(rank, peer));
      receiveCounts.push_back(countOf(peer, rank));
    }
    for (int peer = ranks; peer-- > 0;) {
      sendOffsets[peer] = input.size();
      receiveOffsets[peer] = expected.size();
      for (size_t i = 0; i < sendCounts[peer]; ++i) input.push_back(valueOf(rank * ranks + peer, i));
      for (size_t i = 0; i < receiveCounts[peer]; ++i) expected.push_back(valueOf(peer * ranks + rank, i));
      input.push_back(1);
      expected.push_back(7);
    }
    output.assign(expected.size(), 7);
  }

  UnevenOperands operands(size_t largest) {
    return {bytesOf(input), {sendCounts, sendOffsets}, bytesOf(output), {receiveCounts, receiveOffsets}, Type::kUint32,
            largest};
  }

  std::vector<size_t> sendCounts, sendOffsets, receiveCounts, receiveOffsets;
  Words input, output, expected;
};

size_t skewedCount(int source, int target) { return source == 1 || target == 2 ? 0 : (source * 5 + target * 3) % 8; }

TEST(Uneven, SkewedAndEmptyCountsArriveAndTheGapsStay) {
  constexpr int kRanks = 5;
  const Partitions partitions = Partitions::inRuns(kRanks, 2);
  for (const std::vector<ExecutionPlan>& plans :
       {plansOf("direct", partitions), plansOf("grouped:2", partitions), plansOf("two-level", partitions),
        plansOf(samples::pairsAllToAll(kRanks, true))}) {
    std::vector<RecordingBackend> backends(kRanks);
    std::deque<UnevenRank> ranks;
    for (int rank = 0; rank < kRanks; ++rank) {
      const UnevenOperands operands = ranks.emplace_back(rank, kRanks, skewedCount).operands(plans[0].straight ? 0 : 7);
      runInScratch(plans[rank], operands, backends[rank], 1200);
    }
    runAll(backends);
    for (const UnevenRank& rank : ranks) EXPECT_EQ(rank.output, rank.expected);
  }
}

TEST(Uneven, BadCountsAreRefusedBeforeAnyWork) {
  const ExecutionPlan plan = plansOf("two-level", Partitions::inRuns(4, 2))[0];
  UnevenRank rank(0, 4, skewedCount);
  RecordingBackend backend;
  EXPECT_THAT(refusalOf([&] { runInScratch(plan, rank.operands(0), backend, 4096); }),
              HasSubstr("needs to be given the largest"));
  EXPECT_THAT(refusalOf([&] { checkCounts(rank.operands(2), 0); }), HasSubstr("the largest was given as 2"));
  rank.sendCounts[0] = 1;
  EXPECT_THAT(refusalOf([&] { checkCounts(rank.operands(7), 0); }), HasSubstr("sends itself 1 elements"));
  EXPECT_TRUE(backend.batches.empty());
}

}  // namespace
}  // namespace braid::collective
