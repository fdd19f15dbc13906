// Connections near the limits of the NIC and the process, and lanes that open in mid-job.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

using sim::Counters;

void openUpTo(Net& net, std::vector<Loop>& loops, size_t count) {
  while (loops.size() < count) loops.push_back(connectLoop(net));
}

// Each connection has both its ends on the one NIC.
TEST(SmallNic, CarriesAHundredConnections) {
  for (const bool sharedReceives : {true, false}) {
    SCOPED_TRACE(sharedReceives ? "with shared receive queues" : "without shared receive queues");
    const HostSpec spec = simulatedHost(
        {{"SIMVERBS_MAX_CQ", "64"}, {"SIMVERBS_MAX_QP", "256"}, {"SIMVERBS_SRQ", sharedReceives ? "1" : "0"}});
    const Log log = run(spec, [=] {
      Net net;
      std::vector<Loop> loops;
      openUpTo(net, loops, 2);
      const uint64_t queuesOfFew = host::count(&Counters::cqsLive);
      openUpTo(net, loops, 100);
      for (const Loop& loop : loops) transfer(loop, singles({100, 40 * kKiB}));
      EXPECT_LE(host::count(&Counters::cqsLive), sharedReceives ? queuesOfFew : 64);
    });
    EXPECT_TRUE(log.hasNoWarning());
  }
}

// Without shared receive queues, a completion queue has room for only so many connections.
TEST(SmallNic, TheEndOfCompletionQueuesIsAnErrorThatNamesTheLimit) {
  run(simulatedHost({{"SIMVERBS_MAX_CQ", "2"}, {"SIMVERBS_SRQ", "0"}, {"SIMVERBS_QUIET", "1"}}), [] {
    Net net;
    std::vector<Loop> loops;
    EXPECT_NE(resultOf([&] { openUpTo(net, loops, 200); }), ncclSuccess);
    EXPECT_TRUE(host::log().warns({"sim0", "completion queue", " 2 ", "max_cq"}));
    ASSERT_FALSE(loops.empty());
    transfer(loops.back(), sample());
  });
}

std::vector<Fabric> loopbackFabrics() { return rig == Rig::kNone ? fabricsOf(Transport::kTcp) : std::vector<Fabric>(); }

SUITE_ON(Streams, loopbackFabrics());

// Returns the limit before.
rlim_t limitDescriptors(rlim_t most) {
  rlimit limit{};
  checked(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
  std::swap(limit.rlim_cur, most);
  checked(setrlimit(RLIMIT_NOFILE, &limit), "set the limit on descriptors");
  return most;
}

// This process's TCP sockets that have delivered payload, in the order of their descriptors.
std::vector<int> busyStreams() {
  std::vector<int> streams;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_bytes_acked > 256 * kKiB) {
      streams.push_back(fd);
    }
  }
  std::sort(streams.begin(), streams.end());
  return streams;
}

struct LaneChanges {
  int added = 0;
  int replaced = 0;
};

LaneChanges laneChanges(const Log& log) {
  const std::string lead = "INFO NET/Braid: lanes added/replaced: ";
  const std::vector<std::string> lines = log.linesWith({lead});
  if (lines.empty()) return {};
  const std::string counts = lines.back().substr(lead.size());
  return {std::stoi(counts), std::stoi(counts.substr(counts.find('/') + 1))};
}

// With no workers, large messages would otherwise keep to one stream while the processor is the limit.
const Environment kSlicesOnly{{"BRAID_TCP_EAGER_BYTES", "8192"}};

TEST_P(Streams, StartAsOneAndGrowOnceTheyAreBusy) {
  run(first().with(kSlicesOnly), [] {
    Net net;
    const Loop loop = connectLoop(net);
    transfer(loop, stream(7, 128 * kKiB));
    EXPECT_EQ(busyStreams().size(), 1U);
    waitFor("four streams to carry payload", [&] {
      transfer(loop, stream(64, 128 * kKiB));
      return busyStreams().size() >= 4;
    });
  });
}

TEST_P(Streams, AreFewerNearTheDescriptorLimitAndGrowOnceThereIsRoom) {
  const Log log = run(first().with(kSlicesOnly).with({{"BRAID_LANES", "4"}}), [] {
    Net net;
    std::vector<Loop> loops;
    const rlim_t usual = limitDescriptors(200);
    openUpTo(net, loops, 24);  // with all their streams, they would take 240
    transfer(loops.back(), stream(6, 128 * kKiB));
    EXPECT_EQ(busyStreams().size(), 1U);

    limitDescriptors(usual);
    waitFor("new streams to carry payload", [&] {
      transfer(loops.back(), stream(64, 128 * kKiB));
      return busyStreams().size() > 1;
    });
  });
  EXPECT_GT(laneChanges(log).added, 0);
  EXPECT_TRUE(log.hasNoWarning());
}

// 0 once the socket has closed.
uint16_t sourcePort(int fd) {
  sockaddr_in6 address{};  // IPv4 has its port in the same place
  socklen_t size = sizeof address;
  return getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0 ? address.sin6_port : 0;
}

// The kernel's pacing stands in for a slow path: it too stays behind with the old socket.
TEST_P(Streams, OneThatStaysSlowIsReplaced) {
  const Log log = run(first().with(kSlicesOnly).with({{"BRAID_LANES", "2"}}), [] {
    Net net;
    const Loop loop = connectLoop(net);
    waitFor("both streams to carry payload", [&] {
      transfer(loop, stream(32, 128 * kKiB));
      return busyStreams().size() == 2;
    });
    const int slow = busyStreams().back();
    const uint16_t port = sourcePort(slow);
    const uint32_t bytesPerSecond = 10'000'000;
    checked(setsockopt(slow, SOL_SOCKET, SO_MAX_PACING_RATE, &bytesPerSecond, sizeof bytesPerSecond), "pace a stream");
    waitFor("another stream to take the slow one's place", [&] {
      transfer(loop, stream(96, 128 * kKiB, 32));
      return sourcePort(slow) != port && busyStreams().size() >= 2;
    });
  });
  EXPECT_GT(laneChanges(log).replaced, 0);
  EXPECT_TRUE(log.hasNoWarning());
}

TEST_P(Streams, OneThatTheWireHoldsBackIsJoinedByOthers) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    transfer(loop, stream(4, 128 * kKiB, 1));
    const uint32_t bytesPerSecond = 10'000'000;
    for (const int fd : busyStreams())
      checked(setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &bytesPerSecond, sizeof bytesPerSecond), "pace a stream");
    waitFor("further streams to carry payload", [&] {
      transfer(loop, stream(64, 128 * kKiB));
      return busyStreams().size() >= 3;
    });
  });
}

TEST_P(Streams, MayBeResetAtAnyTimeUnderMessagesOfAnySize) {
  run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    std::minstd_rand random(1);
    for (int resets = 0; resets < 6;) {
      std::vector<size_t> sizes(64);
      for (size_t& size : sizes) size = random() % (kMiB >> random() % 8);
      SendPump out(loop.sender, singles(sizes));
      ReceivePump in(loop.receiver, singles(sizes));
      for (size_t steps = 4 + random() % 16; steps != 0; --steps) {
        out.step();
        if (random() % 2 == 0) in.step();
      }
      // A reset from the network takes no lock either. Through libc, ThreadSanitizer would call this one a race.
      const sockaddr nowhere{.sa_family = AF_UNSPEC};
      for (const int fd : busyStreams()) resets += syscall(SYS_connect, fd, &nowhere, sizeof nowhere) == 0 ? 1 : 0;
      finish({&out, &in});
    }
  });
}

}  // namespace
}  // namespace braid::contract
