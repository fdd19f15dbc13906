// What the plugin publishes: counters, traces and a profiler's events, read as `braid top` and `braid trace` read them.
#include <nccl/profiler.h>
#include <sys/stat.h>

#include <numeric>
#include <set>

#include "cli/shared/files.h"
#include "cli/top/sampler.h"
#include "cli/trace/timeline.h"
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

using telemetry::MessageRecord;

// This process, once its counters show what `holds` asks.
top::ProcessSnapshot awaitCounters(
    const std::function<bool(const top::ProcessSnapshot&)>& holds, const std::function<void()>& meanwhile = [] {}) {
  top::Sampler sampler({getpid()}, "");
  top::ProcessSnapshot seen;
  waitFor("the counters", [&] {
    meanwhile();
    const top::Snapshot snapshot = sampler.take();
    return snapshot.processes.size() == 1 && holds(seen = snapshot.processes.front());
  });
  return seen;
}

auto waitsFor(telemetry::Wait wait) {
  return [wait](const top::ProcessSnapshot& process) {
    return !process.peers.empty() && process.peers[0].waits.size() == 1 && process.peers[0].waits[0].what == wait;
  };
}

SUITE_ON(LiveCounters, allFabrics());

TEST_P(LiveCounters, AccountForEveryByteAndNameThePeer) {
  constexpr uint64_t kBytes = 3 + 20 * 300 * kKiB;
  const auto carry = [](const auto& run) {
    run(singles({3}));
    run(stream(20, 300 * kKiB));
  };
  const Script sender = [&] {
    Net net;
    const Sender comm = connectToPeer(net);
    carry([&](const Plan& plan) { sendAll(comm, plan); });
    const top::ProcessSnapshot self = awaitCounters([&](const top::ProcessSnapshot& process) {
      return process.traffic.sent == kBytes && !process.peers.empty() && process.peers[0].traffic.sent == kBytes;
    });
    const top::PeerSnapshot& peer = self.peers[0];
    EXPECT_EQ(std::tuple(self.who.rank, peer.who.rank, peer.who.pid), std::tuple(5, 6, host::hear<pid_t>()));
    EXPECT_TRUE(peer.latency);
    double weights = 0;
    for (const top::RouteSnapshot& route : peer.routes) weights += route.weight;
    EXPECT_NEAR(weights, 1, 0.001);
    host::meet();
  };
  const Script receiver = [&] {
    Net net;
    {
      const Receiver comm = acceptPeer(net);
      carry([&](const Plan& plan) { receiveAll(comm, plan); });
      awaitCounters([&](const top::ProcessSnapshot& process) {
        return process.traffic.received == kBytes && !process.peers.empty() &&
               process.peers[0].traffic.received == kBytes;
      });
      host::tell(getpid());
      host::meet();
    }
    awaitCounters([](const top::ProcessSnapshot& process) { return process.peers.empty(); });
  };
  run({first().with({{"RANK", "5"}, {"SLURM_PROCID", "0"}}), sender}, {second().with({{"PMI_RANK", "6"}}), receiver});
}

TEST_P(LiveCounters, SayWhatEachEndWaitsFor) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer source(loop.sender, 2 * kMiB);  // which is never eager
    const Buffer target(loop.receiver, 2 * kMiB);
    Request receive = loop.receiver.receive(target);
    awaitCounters(waitsFor(telemetry::Wait::kData), [&] { ASSERT_FALSE(receive.test()); });
    Request send = loop.sender.send(source);
    waitAll({&send, &receive});
    awaitCounters(
        [](const top::ProcessSnapshot& process) { return !process.peers.empty() && process.peers[0].waits.empty(); });
    awaitCounters(waitsFor(telemetry::Wait::kBuffer), [&] { ASSERT_FALSE(loop.sender.trySend(source)); });
  });
}

TEST(Latencies, OfASlowConnectionAreSampledByTheClock) {
  run(tcpHost(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const top::MappedSegment segment(top::holdersIn(getpid()).at(0));
    const auto sendRecord = [&] {
      const std::vector<telemetry::ConnectionRecord> all = top::readCounters(segment.bytes()).connections;
      const auto found = std::ranges::find(all, telemetry::Direction::kSend, &telemetry::ConnectionRecord::direction);
      return found != all.end() ? *found : telemetry::ConnectionRecord{};
    };
    for (uint64_t sent = 1; sent <= 3; ++sent) {
      transfer(loop, singles({8}));
      waitFor("a sample", [&] {
        const telemetry::ConnectionRecord record = sendRecord();
        return record.requests == sent &&
               std::reduce(record.latencies.counts.begin(), record.latencies.counts.end()) == sent;
      });
    }
  });
}

TEST(CounterSegment, IsPrivateAndInNoFolder) {
  run(tcpHost(), [] {
    const Net net;
    const std::vector<top::SegmentHolder> holders = top::holdersIn(getpid());
    ASSERT_EQ(holders.size(), 1U);
    struct stat status {};
    checked(stat(holders[0].link.c_str(), &status), "look at the counters");
    EXPECT_EQ(status.st_mode & ALLPERMS, 0600U);
    EXPECT_EQ(status.st_nlink, 0U) << "so that it ends with the process";
    EXPECT_LT(status.st_blocks * 512, 64 << 10) << "unused slots take no memory";
  });
}

TEST(CounterSegment, CanBeSwitchedOff) {
  run(tcpHost({{"BRAID_COUNTERS", "off"}}), [] {
    looping(sample())();
    EXPECT_TRUE(top::holdersIn(getpid()).empty());
  });
}

TEST(CounterSegment, IsLeftAloneByAChildThatExits) {
  run(tcpHost(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    host::forkAndExit();
    awaitCounters([](const top::ProcessSnapshot& process) {
      return !process.peers.empty() && process.peers[0].connections == 2;
    });
  });
}

std::vector<trace::LoadedTrace> tracesIn(const std::filesystem::path& folder) {
  std::vector<trace::LoadedTrace> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    using std::filesystem::perms;
    EXPECT_EQ(entry.status().permissions(), perms::owner_read | perms::owner_write);
    const std::string content = readWholeFile(entry.path(), trace::kMostTraceBytes);
    files.push_back(trace::readTrace(std::as_bytes(std::span(content))));
    EXPECT_EQ(files.back().damaged, 0U) << "a message's stamps never go backwards";
  }
  return files;
}

SUITE_ON(Traces, allFabrics());

TEST_P(Traces, HaveEveryStageOfEveryMessageAtBothEnds) {
  const TemporaryDirectory scratch;
  const Environment tracing{{"BRAID_TRACE_DIR", scratch.path() / "not/yet"}};
  Plan plan{.seed = 7};
  for (size_t i = 0; i < 12; ++i) plan.groups.push_back({{i, 1}, {i * 50 * kKiB, 2, /*spare=*/64}});
  run(sending(first().with(tracing), plan), receiving(second().with(tracing), plan));

  const trace::MergedTimeline timeline(tracesIn(scratch.path() / "not/yet"));
  ASSERT_EQ(timeline.messages().size(), 2 * 2 * plan.groups.size());
  for (const trace::MergedTimeline::TracedMessage& message : timeline.messages()) {
    const MessageRecord& record = *message.record;
    SCOPED_TRACE(testing::Message() << "message " << record.ordinal << " of tag " << record.tag);
    ASSERT_NE(message.partner, nullptr);
    EXPECT_EQ(record.bytes, plan.groups.at(record.ordinal).at(record.tag - 1).size);
    EXPECT_EQ(record.peerProcess, timeline.files()[message.partner->file].header.self.process);
    EXPECT_FALSE(trace::isUnfinished(record));
    EXPECT_NE(record.rails, 0U);
    EXPECT_EQ(std::ranges::count(trace::stampsOf(record), 0), 0);
    if (trace::isSend(record)) {
      EXPECT_LE(record.firstSlice, message.partner->record->firstSlice);
    }
  }
}

TEST_P(Traces, KeepWhatAKilledRankWasWaitingFor) {
  const TemporaryDirectory folder;
  run(first().with({{"BRAID_TRACE_DIR", folder.path()}}), [&] {
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer source(loop.sender, 2 * kMiB);  // which is never eager
    const Buffer target(loop.receiver, 2 * kMiB);
    Request receive = loop.receiver.receive({{target, /*tag=*/1}});
    waitFor("both to be in the file", [&] {
      EXPECT_FALSE(receive.test() || loop.sender.trySend(source, /*tag=*/2));
      return std::filesystem::file_size(*std::filesystem::directory_iterator(folder.path())) >=
             sizeof(telemetry::TraceHeader) + 2 * sizeof(MessageRecord);
    });
    host::vanish();
  });
  const trace::LoadedTrace file = tracesIn(folder.path()).at(0);
  std::set<std::string_view> stages;
  for (const MessageRecord& record : file.messages) {
    EXPECT_TRUE(trace::isUnfinished(record));
    stages.insert(trace::stageName(record.direction, trace::lastStampOf(record)));
  }
  EXPECT_EQ(stages, (std::set<std::string_view>{"waiting for a buffer", "waiting for data"}));
  EXPECT_EQ(file.header.exited, 0U);
}

TEST(TraceFiles, ThatAreFullKeepTheLatest) {
  const TemporaryDirectory folder;
  run(tcpHost({{"BRAID_TRACE_DIR", folder.path()}, {"BRAID_TRACE_MB", "1"}}), looping(stream(5000, 8)));
  EXPECT_EQ(std::filesystem::file_size(*std::filesystem::directory_iterator(folder.path())), kMiB);
  const trace::LoadedTrace file = tracesIn(folder.path()).at(0);
  EXPECT_EQ(file.header.written, 10'000U);
  EXPECT_EQ(file.messages.front().serial, 10'001 - file.header.capacity);
  EXPECT_EQ(file.messages.back().ordinal, 4999U);
}

TEST(TraceFiles, ThatCannotBeMadeCostTheJobOnlyAWarning) {
  const Log log = run(tcpHost({{"BRAID_TRACE_DIR", "/dev/null/traces"}}), looping(sample()));
  EXPECT_TRUE(log.warns({"there will be no trace", "/dev/null/traces", "BRAID_TRACE_DIR"}));
}

// It stands in for NCCL's callback, whose `parent` it is.
struct EventBook {
  struct Event {
    int64_t kind;
    size_t bytes;
    int stops = 0;
  };

  static ncclResult_t note(void** event, int type, void* parent, int64_t kind, void* description) {
    if (type == ncclProfilerNetEventStop) {
      ++static_cast<Event*>(*event)->stops;
      return ncclSuccess;
    }
    const size_t bytes = kind == (NCCL_PROFILER_NET_TYPE_IB | 1)
                             ? static_cast<ncclProfilerNetIbDescr_v1_t*>(description)->qp.length
                             : static_cast<ncclProfilerNetSockDescr_v1_t*>(description)->sock.length;
    *event = &static_cast<EventBook*>(parent)->events.emplace_back(Event{kind, bytes});
    return ncclSuccess;
  }

  std::deque<Event> events;
};

TEST(Profiler, GetsOneEventAtEachEndOfAMessageFromEveryVersionThatHasTheCallback) {
  for (const auto& [spec, kind] : {std::pair(tcpHost(), NCCL_PROFILER_NET_TYPE_SOCK | 1),
                                   std::pair(simulatedHost(), NCCL_PROFILER_NET_TYPE_IB | 1)}) {
    for (const int version : {10, 11, 12}) {
      run(spec.with({{"NCCL_PROFILER_PLUGIN", "example"}}), [version, expected = kind] {
        EventBook book;
        Net net(EventBook::note, &book, version);
        transfer(connectLoop(net), stream(10, 200 * kKiB));
        EXPECT_EQ(book.events.size(), 20U);
        for (const EventBook::Event& event : book.events)
          EXPECT_EQ(std::tuple(event.kind, event.bytes, event.stops), std::tuple(expected, 200 * kKiB, 1));
      });
    }
  }
}

TEST(Profiler, IsCalledOnlyIfThereIsOneOrTheSettingSaysSo) {
  const auto expectEvents = [](const Environment& settings, size_t count) {
    SCOPED_TRACE(testing::PrintToString(settings));
    run(tcpHost(settings), [count] {
      EventBook book;
      Net net(EventBook::note, &book);
      transfer(connectLoop(net), singles({8}));
      EXPECT_EQ(book.events.size(), count);
    });
  };
  expectEvents({}, 0);
  expectEvents({{"NCCL_PROFILER_PLUGIN", "none"}}, 0);
  expectEvents({{"NCCL_PROFILER_PLUGIN", "example"}, {"BRAID_PROFILER", "off"}}, 0);
  expectEvents({{"BRAID_PROFILER", "on"}}, 2);
}

}  // namespace
}  // namespace braid::contract
