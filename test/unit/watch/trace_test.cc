// The pure parts of `braid trace`: reading a file, and putting the hosts on one clock.
#include <gmock/gmock.h>

#include <random>

#include "cli/trace/waits.h"
#include "common/error.h"

namespace braid::trace {
namespace {

using telemetry::MessageRecord;

template <typename Plain>
std::string bytesOf(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

LoadedTrace parsed(std::string_view content) { return readTrace(std::as_bytes(std::span(content))); }

TEST(TraceReader, TakesTheLaterOfTwoRecordsOfAMessageAndCountsWhatItCannotUse) {
  const MessageRecord finished{.serial = 3, .offered = 5, .reported = 9};
  const MessageRecord unfinished{.serial = 1, .offered = 5, .flags = MessageRecord::kUnfinished};
  const MessageRecord backwards{.serial = 2, .ordinal = 1, .offered = 5, .taken = 4};
  const LoadedTrace file =
      parsed(bytesOf(telemetry::TraceHeader{}) + bytesOf(finished) + bytesOf(unfinished) + bytesOf(backwards) + "torn");
  ASSERT_EQ(file.messages.size(), 1U);
  EXPECT_EQ(std::tuple(file.messages[0].reported, file.damaged, file.truncated), std::tuple(9, 1, true));
}

TEST(TraceReader, RefusesWhatIsNoTraceOfThisVersion) {
  const auto refused = [](const char* cause) { return testing::ThrowsMessage<Error>(testing::HasSubstr(cause)); };
  EXPECT_THAT([] { parsed("{\"traceEvents\":[]}"); }, refused("no trace of Braid's"));
  EXPECT_THAT([] { parsed(bytesOf(telemetry::TraceHeader{.version = 3})); }, refused("version 3, not 1 to 2"));
  EXPECT_THAT([] { parsed(bytesOf(telemetry::TraceHeader{}).substr(0, 99)); }, refused("ends within its header"));
}

struct Stalled {
  int rank;
  int peer;
  int messages;
  bool cutOff;
};

// Three ranks whose sends have waited for 2 s. Returns the peers, with the seconds for which each was waited for.
std::vector<std::pair<std::string, double>> rankingOf(std::initializer_list<Stalled> stalls) {
  std::vector<LoadedTrace> files(3);
  for (int rank = 0; rank < 3; ++rank) {
    telemetry::TraceHeader& header = files[rank].header;
    header.self.process = 100 + rank;
    header.self.rank = rank;
    header.self.host.set("h");
    header.bootId.set("one");
    header.flushed = {2'000'000'001, 2'000'000'001};
  }
  uint64_t connection = 0;
  for (const Stalled& stall : stalls) {
    for (int i = 0; i < stall.messages; ++i) {
      const uint8_t flags = MessageRecord::kUnfinished | (stall.cutOff ? MessageRecord::kCutOff : 0);
      files[stall.rank].messages.push_back(
          {.connection = ++connection, .peerProcess = 100U + stall.peer, .offered = 1, .flags = flags});
    }
  }
  const MergedTimeline timeline(std::move(files));
  MessageSelection all;
  for (const auto& message : timeline.messages()) all.push_back(&message);
  std::vector<std::pair<std::string, double>> ranking;
  for (const AwaitedPeer& peer : awaitedPeers(timeline, all)) ranking.emplace_back(peer.name, peer.nanoseconds / 1e9);
  return ranking;
}

TEST(AwaitedPeers, CountEachWaitingProcessOnceHoweverManyOfItsMessagesWait) {
  EXPECT_THAT(rankingOf({{0, 1, 1, false}, {2, 1, 1, false}, {1, 0, 8, false}}),
              testing::ElementsAre(testing::Pair("rank 1 on h", 4), testing::Pair("rank 0 on h", 2)));
}

// Rank 0 is an exchange ahead, so it waits for both the others.
TEST(AwaitedPeers, PutOneThatIsCutOffBeforeOneThatItHoldsUp) {
  EXPECT_THAT(rankingOf({{0, 1, 1, false}, {0, 2, 1, true}, {1, 2, 1, true}, {2, 1, 1, true}}),
              testing::ElementsAre(testing::Pair("rank 2 on h", 4), testing::Pair("rank 1 on h", 2)));
}

// Three hosts in a row talk both ways for 10 s. A message takes 5 to 50 µs.
std::vector<Crossing> chatter(const std::function<double(size_t clock, double time)>& reading) {
  std::minstd_rand random(1);
  std::vector<Crossing> crossings;
  for (int step = 0; step < 1000; ++step) {
    const double time = step * 1e7;
    for (const auto& [from, to] : {std::pair<size_t, size_t>(0, 1), {1, 0}, {1, 2}, {2, 1}})
      crossings.push_back({from, to, reading(from, time), reading(to, time + 5000 + random() % 45'000)});
  }
  return crossings;
}

TEST(Clocks, AreAlignedThroughHostsBetweenThem) {
  const auto reading = [](size_t clock, double time) { return time + std::array{0.0, 3e9, -7e6}[clock]; };
  const std::vector<Correction> corrections = alignClocks(3, chatter(reading));
  for (const size_t clock : {1, 2}) {
    EXPECT_NEAR(corrections[clock].apply(reading(clock, 4e9)), 4e9, 500);
    EXPECT_NEAR(corrections[clock].doubt.value(), 5000.0 * clock, 500);
  }
}

TEST(Clocks, ThatDriftStillHaveNothingArriveBeforeItLeft) {
  const auto reading = [](size_t clock, double time) { return time * (1 + 20e-6 * clock) + 1e6 * clock; };
  const std::vector<Crossing> crossings = chatter(reading);
  const std::vector<Correction> corrections = alignClocks(3, crossings);
  EXPECT_NEAR(corrections[2].drift, -40e-6, 2e-6);
  for (const Crossing& one : crossings)
    ASSERT_LE(corrections[one.from].apply(one.sent), corrections[one.to].apply(one.arrived) + 1);
}

TEST(Clocks, WithMessagesOneWayMoveOnlyAsFarAsTheyMust) {
  EXPECT_EQ(alignClocks(2, {{0, 1, 100, 900}})[1].offset, 0);
  const Correction early = alignClocks(2, {{0, 1, 900, 100}})[1];
  EXPECT_EQ(std::pair(early.offset, early.doubt.has_value()), std::pair(800.0, false));
}

}  // namespace
}  // namespace braid::trace
