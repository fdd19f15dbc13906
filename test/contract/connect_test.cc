// Making connections, many at once, over and over, and from several threads.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <list>
#include <thread>

#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

SUITE_ON(Connect, allFabrics());

// Descriptors, threads, queue pairs and registrations.
using Holdings = std::array<uint64_t, 4>;

Holdings holdings() {
  const auto entries = [](const char* path) -> uint64_t {
    return std::distance(std::filesystem::directory_iterator(path), {});
  };
  return {entries("/proc/self/fd"), entries("/proc/self/task"), host::count(&sim::Counters::qpsLive),
          host::count(&sim::Counters::registrationsLive)};
}

// Closing goes on in the background for a moment.
Holdings settledHoldings() {
  Holdings last{};
  waitFor("the plugin to settle", [&] {
    std::this_thread::sleep_for(milliseconds(40));
    const Holdings now = holdings();
    return std::exchange(last, now) == now;
  });
  return last;
}

void expectNoMoreThan(const Holdings& before) {
  const auto within = [&] {
    return std::equal(before.begin(), before.end(), holdings().begin(), std::greater_equal());
  };
  EXPECT_NO_THROW(waitFor("resources to be freed", within))
      << "descriptors, threads, queue pairs and registrations went from " << testing::PrintToString(before) << " to "
      << testing::PrintToString(holdings());
}

// The first rounds start the plugin's threads and whatever else it keeps for the process.
void expectNoLeak(int rounds, const std::function<void()>& round) {
  for (int i = 0; i < 3; ++i) looping(sample())();
  round();
  const Holdings before = settledHoldings();
  for (int i = 0; i < rounds; ++i) round();
  expectNoMoreThan(before);
}

TEST_P(Connect, AHundredCommunicatorsLeakNothing) {
  const Log log = run(first(), [] { expectNoLeak(affordable(100), looping(singles({100, 40 * kKiB}))); });
  EXPECT_TRUE(log.hasNoWarning());
}

TEST_P(Connect, SurplusListenersCloseUnconnected) {
  const Log log = run(first(), [] {
    expectNoLeak(10, [] {
      Net net;
      std::list<Listener> surplus;
      for (int i = 0; i < 8; ++i) EXPECT_FALSE(surplus.emplace_back(net).tryAccept());
    });
  });
  EXPECT_TRUE(log.hasNoWarning());
}

// Up to 2.26, NCCL dials one listener for each rank that shares a comm, and never comes back for the slower dials.
TEST_P(Connect, OnlyTheDialThatIsTakenIsAccepted) {
  run(first(), [] {
    Net net;
    expectNoLeak(2, [&] {
      Listener loser(net);
      Listener winner(net);
      Handle abandoned = loser.handle();
      ASSERT_FALSE(tryConnect(net, abandoned));
      const Loop loop = connectLoop(net, winner);
      keepPolling([&] { ASSERT_FALSE(loser.tryAccept()); }, milliseconds(100));
    });
  });
}

// NCCL never closes these, and it frees the handle that it was retrying with.
TEST_P(Connect, HalfBuiltConnectionsCanBeAbandoned) {
  run(first(), [] {
    for (const int attempts : {0, 1, 2, 50}) {
      Net net;
      Listener listener(net);
      const auto handle = std::make_unique<Handle>(listener.handle());
      for (int i = 0; i < attempts && !tryConnect(net, *handle); ++i) std::this_thread::sleep_for(milliseconds(1));
      listener.abandon();
    }
    looping(sample())();
  });
}

TEST_P(Connect, AListenerThatClosesDuringTheHandshakeLeaksNothing) {
  run(first(), [] {
    expectNoLeak(5, [] {
      Net net;
      std::optional<Listener> listener(std::in_place, net);
      Handle handle = listener->handle();
      const bool connected = tryConnect(net, handle).has_value();
      listener.reset();
      if (!connected) resultOf([&] { connect(net, handle); });  // either outcome is right, but it must come
    });
  });
}

TEST_P(Connect, AClosedListenersHandleIsRefused) {
  run(first(), [] {
    Net net;
    const Handle stale = Listener(net).handle();
    Listener current(net);
    EXPECT_EQ(resultOf([&] { connect(net, stale); }), ncclRemoteError);
    EXPECT_FALSE(current.tryAccept());
  });
}

// Both hosts connect before they accept, as all of NCCL's ranks do: a call that blocked would deadlock them.
TEST_P(Connect, OneThreadInterleavesManyConnectsAndAccepts) {
  const Script script = [] {
    const size_t count = affordable(20);
    Net net;
    std::deque<Listener> listeners;
    std::vector<Handle> handles;
    for (size_t i = 0; i < count; ++i) {
      host::tell(listeners.emplace_back(net, i % net.deviceCount()).handle());
      handles.push_back(host::hear<Handle>());
    }
    std::vector<std::optional<Sender>> senders(count);
    std::vector<std::optional<Receiver>> receivers(count);
    waitFor("every connect and accept", [&] {
      size_t made = 0;
      for (size_t i = 0, back = count - 1; i < count; ++i, --back) {
        if (!senders[i]) senders[i] = tryConnect(net, handles[i], static_cast<int>(i) % net.deviceCount());
        if (!receivers[back]) receivers[back] = listeners[back].tryAccept();
        made += senders[i] && receivers[back] ? 1 : 0;
      }
      return made == count;
    });
    std::vector<std::unique_ptr<Pump>> owners;
    std::vector<Pump*> pumps;
    for (size_t i = 0; i < count; ++i) {
      const Plan plan = singles({i, 50'000 + i});  // the sizes prove which listener each handle reached
      pumps.push_back(owners.emplace_back(std::make_unique<SendPump>(*senders[i], plan)).get());
      pumps.push_back(owners.emplace_back(std::make_unique<ReceivePump>(*receivers[i], plan)).get());
    }
    finish(pumps);
  };
  const Logs logs = run({first(), script}, {second(), script});
  EXPECT_TRUE(logs.first.hasNoWarning());
}

// A stopped peer's kernel still answers, so the peer has been reached and the timeout is over.
TEST_P(Connect, AStoppedPeerNeitherBlocksConnectNorTimesOut) {
  const Script sender = [] {
    Net net;
    auto handle = host::hear<Handle>();
    std::optional<Sender> comm;
    host::whilePeerIsFrozen([&] { keepPolling([&] { ASSERT_FALSE(tryConnect(net, handle)); }, milliseconds(400)); });
    waitFor("connect", [&] { return (comm = tryConnect(net, handle)).has_value(); });
    sendAll(*comm, sample());
  };
  const Script receiver = [] {
    Net net;
    Listener listener(net);
    host::tell(listener.handle());
    host::freeze();
    receiveAll(listener.accept(), sample());
  };
  run({first().with({{"BRAID_CONNECT_TIMEOUT_MS", "300"}}), sender}, {second(), receiver});
}

TEST_P(Connect, CommunicatorsRunOnConcurrentThreads) {
  run(first(), [] {
    const auto rank = [](int version) {
      for (int round = 0; round < affordable(5); ++round) {
        Net net(version);
        transfer(connectLoop(net, version % net.deviceCount()), stream(20, version * 5000));
      }
    };
    std::vector<std::future<void>> ranks;
    for (int version = 9; version <= 12; ++version) ranks.push_back(std::async(std::launch::async, rank, version));
    for (std::future<void>& finished : ranks) finished.get();
  });
}

TEST_P(Connect, RunningOutOfDescriptorsIsAnErrorThatNamesTheLimit) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  run(first().with({{"BRAID_CONNECT_TIMEOUT_MS", "2000"}}), [] {
    looping(sample())();
    const Holdings before = settledHoldings();
    {
      const rlimit limit{before[0] + 64, before[0] + 64};
      checked(setrlimit(RLIMIT_NOFILE, &limit), "lower the limit on descriptors");
      Net net;
      std::vector<Loop> loops;
      const auto exhaust = [&] {
        while (loops.size() < 100) loops.push_back(connectLoop(net));
      };
      EXPECT_NE(resultOf(exhaust), ncclSuccess);
      EXPECT_TRUE(host::log().warns({"ulimit -n"}));
      ASSERT_FALSE(loops.empty());
      transfer(loops.front(), sample());
    }
    waitFor("a free descriptor", [] { return close(open("/dev/null", O_RDONLY)) == 0; });
    expectNoMoreThan(before);
    looping(sample())();
  });
}

// NCCL polls without a timeout, so a peer that is left waiting at the port would hang the job.
TEST(Accept, FailsWhenNoDescriptorIsLeftForThePeer) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const Script connecting = [] {
    Net net;
    auto handle = host::hear<Handle>();
    host::meet([&] { resultOf([&] { tryConnect(net, handle); }); });
  };
  const Script listening = [] {
    Net net;
    Listener listener(net);
    const rlim_t lowestFree = Descriptor(dup(STDERR_FILENO), "find a free descriptor").get();
    const rlimit none{lowestFree, lowestFree};
    checked(setrlimit(RLIMIT_NOFILE, &none), "lower the limit on descriptors");
    host::tell(listener.handle());
    EXPECT_EQ(resultOf([&] { listener.accept(); }), ncclSystemError);
    EXPECT_TRUE(host::log().warns({"ulimit -n"}));
    host::meet();
  };
  run({tcpHost(), connecting}, {tcpHost(), listening});
}

}  // namespace
}  // namespace braid::contract
