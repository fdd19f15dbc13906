// The parts of `braid bench` that need no process and no plugin.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cli/bench/pattern.h"
#include "cli/bench/plan.h"
#include "cli/bench/plugin_setup.h"
#include "cli/bench/report.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

TEST(BenchOptions, SizesUsePowersOf1024) {
  EXPECT_EQ(parseSize("-b", "8"), 8U);
  EXPECT_EQ(parseSize("-b", "64k"), 64 * kKiB);
  EXPECT_EQ(parseSize("-b", "1.5M"), 1536 * kKiB);
  EXPECT_EQ(parseSize("-b", "4G"), 4096 * kMiB);
  for (const char* bad : {"", "M", "0", "-1", "1X", "1MB", "nan", "inf", "1e3", "1025G"}) {
    EXPECT_THROW(parseSize("-b", bad), Error) << bad;
  }
}

TEST(BenchOptions, RankSettingKeepsTheWholeValue) {
  const RankSetting setting = parseRankSetting("12:NCCL_IB_HCA==mlx5_0:1,b");
  EXPECT_EQ(std::tie(setting.rank, setting.name, setting.value), std::make_tuple(12, "NCCL_IB_HCA", "=mlx5_0:1,b"));
  for (const char* bad : {"", "0", "A=b", ":A=b", "-1:A=b", "0:A", "0:=b", "0A=b", "99999999999:A=b"}) {
    EXPECT_THROW(parseRankSetting(bad), Error) << bad;
  }
}

TEST(BenchPlan, RoundsFollowTriangularNumbers) {
  EXPECT_EQ(roundDistances(8), (std::vector{0, 1, 3, 6, 2, 7, 5, 4}));
  EXPECT_EQ(roundDistances(5), (std::vector{0, 1, 3, 2, 4}));
}

TEST(BenchPlan, SmallTransfersUseSmallerChunksAndFewerChannels) {
  const auto cut = [](size_t peerBytes, const BenchOptions& options = {}) {
    const ExchangePlan plan = makePlan(options, 0, 2, 4, peerBytes);
    return std::make_tuple(plan.chunkBytes / kKiB, plan.channelsPerPeer, plan.messagesSent());
  };
  EXPECT_EQ(cut(0), std::make_tuple(32U, 1, 1U));
  EXPECT_EQ(cut(127 * kKiB), std::make_tuple(32U, 1, 4U));
  EXPECT_EQ(cut(128 * kKiB), std::make_tuple(64U, 1, 2U));
  EXPECT_EQ(cut(256 * kKiB), std::make_tuple(64U, 2, 4U));
  EXPECT_EQ(cut(kMiB), std::make_tuple(128U, 4, 8U));
  EXPECT_EQ(cut(128 * kKiB, {.fixedChunk = true}), std::make_tuple(128U, 1, 1U));
}

TEST(BenchPlan, PeersInABatchShareSixteenSlots) {
  const auto windows = [](int ranks, const BenchOptions& options = {}) {
    const ExchangePlan plan = makePlan(options, 0, ranks, 2, kMiB);
    std::vector<size_t> result;
    for (const StreamBatch& batch : plan.sends[0]) result.push_back(batch.window);
    return result;
  };
  EXPECT_EQ(windows(2), (std::vector<size_t>{8}));
  EXPECT_EQ(windows(4), (std::vector<size_t>{5}));
  EXPECT_EQ(windows(19), (std::vector<size_t>{2, 2, 5}));  // 7, 8 and 3 peers
  EXPECT_EQ(windows(4, {.window = 2}), (std::vector<size_t>{2}));
}

// Both ends must put a stream in the same batch of the same channel, or the ranks would deadlock.
TEST(BenchPlan, EveryByteIsSentOnceAndExpectedWhereItIsSent) {
  using Streams = std::map<std::tuple<int, int, size_t>, std::tuple<size_t, size_t, size_t>>;
  for (const auto& [ranks, channels, peerBytes] :
       {std::tuple{2, 1, kMiB}, {3, 3, kMiB + 16}, {11, 4, 200 * kKiB}, {17, 64, 4100 * kKiB + 16}}) {
    Streams sent;
    Streams expected;
    for (int rank = 0; rank < ranks; ++rank) {
      const ExchangePlan plan = makePlan({}, rank, ranks, channels, peerBytes);
      for (int channel = 0; channel < channels; ++channel) {
        for (size_t batch = 0; batch < plan.sends[channel].size(); ++batch) {
          for (const PeerStream& s : plan.sends[channel][batch].streams) {
            EXPECT_TRUE(sent.insert({{rank, s.peer, s.offset}, {s.bytes, channel, batch}}).second);
          }
          for (const PeerStream& s : plan.receives[channel].at(batch).streams) {
            expected.insert({{s.peer, rank, s.offset}, {s.bytes, channel, batch}});
          }
        }
      }
    }
    EXPECT_TRUE(sent == expected);
    std::map<std::pair<int, int>, size_t> covered;
    for (const auto& [from, stream] : sent) {
      size_t& end = covered[{std::get<0>(from), std::get<1>(from)}];
      EXPECT_EQ(std::get<2>(from), end);
      end += std::get<0>(stream);
    }
    EXPECT_EQ(covered.size(), static_cast<size_t>(ranks * (ranks - 1)));
    for (const auto& pair : covered) EXPECT_EQ(pair.second, peerBytes);
  }
}

TEST(BenchPlan, BurstsFitTheBufferAndKeepWarmUpsApart) {
  const auto bursts = [](size_t peerBytes) {
    std::string text;
    for (const Burst& burst : makeBursts({.iterations = 5, .warmups = 1, .bufferBytes = 4 * kMiB}, 3, peerBytes)) {
      text += std::to_string(burst.iterations) + (burst.timed ? "t" : "w");
    }
    return text;
  };
  EXPECT_EQ(bursts(0), "1w5t");
  EXPECT_EQ(bursts(kMiB), "1w2t2t1t");
  EXPECT_EQ(bursts(8 * kMiB), "1w1t1t1t1t1t");
}

TEST(BenchPattern, CountsAndLocatesWrongBytes) {
  std::vector<uint64_t> words(64);
  const DataPattern pattern(1, 2, 3);
  pattern.poison(words);
  EXPECT_EQ(pattern.check(words).bytes, 512U);
  pattern.fill(words);
  EXPECT_EQ(pattern.check(words).bytes, 0U);
  reinterpret_cast<char*>(words.data())[21] ^= 1;
  reinterpret_cast<char*>(words.data())[511] ^= 4;
  EXPECT_EQ(pattern.check(words).bytes, 2U);
  EXPECT_EQ(pattern.check(words).firstOffset, 21U);
}

TEST(BenchPattern, DependsOnSourceDestinationIterationAndOffset) {
  std::vector<uint64_t> words(64);
  DataPattern(1, 2, 3).fill(words);
  for (const DataPattern& other :
       {DataPattern(0, 2, 3), DataPattern(1, 3, 3), DataPattern(2, 1, 3), DataPattern(1, 2, 4)}) {
    EXPECT_GT(other.check(words).bytes, 480U);
    // Nor is it the same run of words from another starting point.
    std::vector<uint64_t> theirs(words.size());
    other.fill(theirs);
    EXPECT_EQ(std::find_first_of(words.begin(), words.end(), theirs.begin(), theirs.end()), words.end());
  }
  EXPECT_GT(DataPattern(1, 2, 3).check(std::span(words).subspan(1)).bytes, 480U);
}

TEST(BenchMessages, TruncatedMessageIsRefused) {
  const std::string bytes = encode(RankTotals{7, {{"a", 1, 2}}, {{"b", uint64_t{1} << 40, 4}}});
  EXPECT_EQ(decode<RankTotals>(bytes).rails.at(0).sent, uint64_t{1} << 40);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(decode<RankTotals>(bytes.substr(0, size)), Error);
  }
}

TEST(BenchRails, ReadsOnlyBraidsTotals) {
  const auto rails = parseRailLine("NET/Braid: bytes sent/received: sim0:1=5000000000/2 a=b=0/7");
  EXPECT_EQ(encode(rails.value_or(std::vector<RailTraffic>())),
            encode(std::vector<RailTraffic>{{"sim0:1", 5'000'000'000, 2}, {"a=b", 0, 7}}));
  for (const char* other : {"NET/Braid: version 0.1.0", "NET/Braid: bytes sent/received: lo=1",
                            "NET/Braid: bytes sent/received: lo=1/x", "NET/Braid: bytes sent/received: lo"}) {
    EXPECT_FALSE(parseRailLine(other)) << other;
  }
}

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

TEST(BenchReport, SlowRailsKeepTheirDigits) {
  const std::string row = formatRow({.ranks = 4}, {.peerBytes = 123'456, .seconds = 1});
  EXPECT_TRUE(has(row, " 0.0004938 ") && has(row, " 0.0003704 ")) << row;
}

TEST(BenchReport, SharesAreSummedOverRanksAndComeFromOneSource) {
  BenchReport report{.ranks = 2, .results = {{.peerBytes = 16, .seconds = 1, .rankTimes = {{1, 1}, {1, 1}}}}};
  report.rankInfos.resize(2);
  report.totals = {{1, {{"dev", 8, 8}}, {{"a", 6, 0}, {"b", 2, 0}}}, {1, {{"dev", 8, 8}}, {{"b", 8, 0}}}};
  EXPECT_TRUE(has(formatSummary(report), "37.5%") && has(formatSummary(report), "62.5%")) << formatSummary(report);
  report.totals[1].rails.clear();
  EXPECT_TRUE(has(formatSummary(report), "100.0%") && has(formatSummary(report), "each device"));
}

}  // namespace
}  // namespace braid::bench
