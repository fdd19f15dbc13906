// Several processes, link rates and ordering. Times are only ever bounded from below: a slow machine cannot fail these.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "../timeline.h"
#include "harness.h"

namespace braid::sim {
namespace {

using Hosts = SimTest;
using Rates = SimTest;

// Offers a buffer, and makes no verbs call until told to check it.
void serveBuffer(const Channel& channel, size_t size) {
  const Port port;
  const Buffer buffer(port, size);
  End end(port);
  channel.connect(end);
  channel.put(buffer.remote());
  EXPECT_TRUE(buffer.holds(channel.get<unsigned>()));
}

// A connection to a child that runs serveBuffer.
struct Client {
  Client(const Port& port, const Child& child, const Buffer& source) : end(port) {
    child.channel().connect(end);
    write = {.list = {source.sge()}, .remote = child.channel().get<RemoteBuffer>()};
  }

  End end;
  Work write;
};

// A child that offers more than fits on the wire, and the test's connection to it.
struct TwoHosts : SimTest {
  static constexpr size_t kSize = 5 << 20;
  Child child{[](const Channel& channel) { serveBuffer(channel, kSize); }};
  Port port;
  Buffer source{port, kSize};
  Client client{port, child, source.fill(1)};
};

TEST_F(TwoHosts, AStoppedPeerIsNotADeadOne) {
  child.stop();
  ASSERT_EQ(client.end.post(client.write), 0);
  EXPECT_FALSE(client.end.poll(200ms));
  ASSERT_EQ(kill(child.pid(), SIGCONT), 0);
  EXPECT_EQ(client.end.next().status, IBV_WC_SUCCESS);
  child.channel().put(1U);
  EXPECT_TRUE(child.succeeded());
  EXPECT_EQ(client.end.run({}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(TwoHosts, APeerKilledInMidTransferExhaustsTheRetries) {
  child.stop();
  ASSERT_EQ(client.end.post({client.write, Work{}}), 0);
  EXPECT_FALSE(client.end.poll(20ms));
  child.kill();
  EXPECT_EQ(client.end.next().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(client.end.next().status, IBV_WC_WR_FLUSH_ERR);
}

// The kernel's account of the NIC's thread: its state, and how often it has left a core.
std::string scheduleOfNicThread() {
  std::string lines;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || !line.ends_with("simverbs")) continue;
    while (std::getline(status, line)) {
      if (line.starts_with("State:") || line.find("ctxt_switches:") != std::string::npos) lines += line;
    }
  }
  return lines;
}

TEST_F(TwoHosts, TheNicSleepsWhenIdle) {
  ASSERT_EQ(client.end.run(client.write), IBV_WC_SUCCESS);
  for (int look = 0; look < 100; ++look) {
    const std::string before = scheduleOfNicThread();
    std::this_thread::sleep_for(200ms);  // longer than any of its timers
    if (before.starts_with("State:\tS") && scheduleOfNicThread() == before) return;
  }
  FAIL() << "the NIC's thread keeps waking: " << scheduleOfNicThread();
}

TEST_F(Hosts, TheNextProcessClearsUpAfterACrash) {
  Child child([](const Channel& channel) {
    const Port port;
    channel.put(true);
    channel.get<bool>();
  });
  child.channel().get<bool>();
  child.kill();
  const auto files = [&] { return std::distance(std::filesystem::directory_iterator(directory + "/fabric"), {}); };
  EXPECT_EQ(files(), 3);
  { const Port port; }
  EXPECT_EQ(files(), 2);
}

TEST_F(Hosts, ProcessesShareAddressesOnlyByName) {
  for (const std::string name : {"", "node"}) {
    set("SIMVERBS_HOST", name);
    Child child([](const Channel& channel) { serveBuffer(channel, 8); });
    const Port port;
    End end(port);
    child.channel().put(end.address());
    const auto peer = child.channel().get<EndAddress>();
    EXPECT_EQ(peer.lid == end.address().lid, !name.empty());
    EXPECT_NE(peer.qp, end.address().qp);
  }
}

constexpr int kRanks = 8;
constexpr int kQpsPerPeer = 40;
constexpr size_t kMessageBytes = 8000;

struct Directory {
  EndAddress ends[kRanks][kQpsPerPeer];
  RemoteBuffer inbox[kRanks];
};

// Writes a different part of one message through each queue pair, to every rank.
void runRank(const Channel& channel, int rank) {
  const Port port;
  Buffer source(port, kQpsPerPeer * kMessageBytes);
  source.fill(rank);
  std::vector<Buffer> inboxes;
  std::vector<End> ends;
  Directory ours{};
  for (int peer = 0; peer < kRanks; ++peer) {
    ours.inbox[peer] = inboxes.emplace_back(port, source.bytes.size()).remote();
    for (EndAddress& address : ours.ends[peer]) address = ends.emplace_back(port).address();
  }
  channel.put(ours);
  const auto theirs = channel.get<Directory>();
  for (int i = 0; i < kRanks * kQpsPerPeer; ++i) {
    ends[i].connect(theirs.ends[i / kQpsPerPeer][i % kQpsPerPeer]);
    ASSERT_EQ(ends[i].receive(), 0);
  }
  channel.put(true);
  channel.get<bool>();

  for (int i = 0; i < kRanks * kQpsPerPeer; ++i) {
    const size_t offset = i % kQpsPerPeer * kMessageBytes;
    const RemoteBuffer inbox = theirs.inbox[i / kQpsPerPeer];
    ASSERT_EQ(
        ends[i].post(
            {IBV_WR_RDMA_WRITE_WITH_IMM, {source.sge(offset, kMessageBytes)}, {inbox.address + offset, inbox.rkey}}),
        0);
  }
  for (End& end : ends) EXPECT_EQ(end.next().status | end.next().status, IBV_WC_SUCCESS);
  for (int peer = 0; peer < kRanks; ++peer) EXPECT_TRUE(inboxes[peer].holds(peer));
}

TEST_F(Hosts, EightProcessesExchangeOverHundredsOfQueuePairsEach) {
  set("SIMVERBS_PORTS", "1gbit");
  std::list<Child> ranks;
  for (int rank = 0; rank < kRanks; ++rank) ranks.emplace_back([rank](const Channel& c) { runRank(c, rank); });
  std::vector<Directory> offered;
  for (const Child& rank : ranks) offered.push_back(rank.channel().get<Directory>());
  int index = 0;
  for (const Child& rank : ranks) {
    Directory theirs{};
    for (int peer = 0; peer < kRanks; ++peer) {
      std::copy_n(offered[peer].ends[index], kQpsPerPeer, theirs.ends[peer]);
      theirs.inbox[peer] = offered[peer].inbox[index];
    }
    rank.channel().put(theirs);
    ++index;
  }
  for (const Child& rank : ranks) rank.channel().get<bool>();
  for (const Child& rank : ranks) rank.channel().put(true);
  for (Child& rank : ranks) EXPECT_TRUE(rank.succeeded());
}

// 100 ms at 40 Mbit/s.
constexpr size_t kTenthOfASecond = 500000;

// How long it takes to do `opcode` between each pair of ports, all at once.
Clock::duration timeOf(ibv_wr_opcode opcode, const std::vector<std::pair<int, int>>& flows) {
  struct Flow {
    Flow(int from, int to) : ours(from), theirs(to) {}
    Port ours;
    Port theirs;
    Buffer local{ours, kTenthOfASecond};
    Buffer remote{theirs, kTenthOfASecond};
    Pair pair{ours, theirs};
  };
  std::list<Flow> running;
  for (const auto& flow : flows) running.emplace_back(flow.first, flow.second);
  std::this_thread::sleep_for(50ms);  // idling must earn nothing
  const auto start = Clock::now();
  for (Flow& flow : running) EXPECT_EQ(flow.pair.a.post({opcode, {flow.local.sge()}, flow.remote.remote()}), 0);
  for (Flow& flow : running) EXPECT_EQ(flow.pair.a.next().status, IBV_WC_SUCCESS);
  return Clock::now() - start;
}

TEST_F(Rates, LimitEgressAndIngress) {
  set("SIMVERBS_PORTS", "40mbit,max,max");
  EXPECT_GE(timeOf(IBV_WR_RDMA_WRITE, {{0, 1}, {0, 2}}), 200ms);
  EXPECT_GE(timeOf(IBV_WR_RDMA_WRITE, {{1, 0}, {2, 0}}), 200ms);
  EXPECT_GE(timeOf(IBV_WR_RDMA_READ, {{1, 0}}), 100ms);
}

TEST_F(Rates, AnIngressIsSharedBetweenProcesses) {
  set("SIMVERBS_PORTS", "max");
  const auto send = [](const Channel& channel) {
    const Port port;
    const Buffer source(port, kTenthOfASecond);
    End end(port);
    channel.connect(end);
    EXPECT_EQ(end.run({.list = {source.sge()}, .remote = channel.get<RemoteBuffer>()}), IBV_WC_SUCCESS);
  };
  Child senders[] = {Child(send), Child(send)};
  set("SIMVERBS_PORTS", "40mbit");
  const Port port;
  const Buffer target(port, kTenthOfASecond);
  std::vector<End> ends;
  for (const Child& sender : senders) sender.channel().connect(ends.emplace_back(port));
  const auto start = Clock::now();
  for (const Child& sender : senders) sender.channel().put(target.remote());
  for (Child& sender : senders) EXPECT_TRUE(sender.succeeded());
  EXPECT_GE(Clock::now() - start, 200ms);
}

TEST_F(Rates, QueuePairsTakeTurns) {
  set("SIMVERBS_PORTS", "4mbit");
  const Port port;
  Buffer source(port, 4 << 20);
  const Buffer target(port, 4 << 20);
  Pair large(port, port);
  Pair small(port, port);
  ASSERT_EQ(large.a.post({.list = {source.fill(1).sge(0, 3 << 20)}, .remote = target.remote()}), 0);
  ASSERT_EQ(small.a.run({.list = {source.sge(0, 50000)}, .remote = target.remote(3 << 20)}), IBV_WC_SUCCESS);
  EXPECT_FALSE(large.a.poll(0s));
  EXPECT_GT(target.written(), 90000U);
}

TEST_F(Rates, QueuePairsOvertakeEachOtherButNeverThemselves) {
  set("SIMVERBS_REORDER_US", "200000");
  const Port port;
  const Buffer mark(port, 1);
  Buffer source(port, 16);
  source.fill(0);
  // All write to one byte, so it ends up with the number of the last to land.
  std::list<Pair> pairs;
  std::vector<Work> chain;
  for (size_t i = 0; i < 16; ++i) {
    pairs.emplace_back(port, port);
    chain.push_back({.list = {source.sge(i, 1)}, .remote = mark.remote(), .id = i});
  }
  auto work = chain.begin();
  for (Pair& pair : pairs) ASSERT_EQ(pair.a.post(*work++), 0);
  for (Pair& pair : pairs) pair.a.next();
  EXPECT_NE(mark.bytes[0], source.bytes[15]);

  End& one = pairs.front().a;
  ASSERT_EQ(one.post(chain), 0);
  for (const Work& posted : chain) EXPECT_EQ(one.next().wr_id, posted.id);
  EXPECT_EQ(mark.bytes[0], source.bytes[15]);
}

TEST_F(Hosts, BytesLandInAddressOrder) {
  const Port port;
  Pair pair(port, port);
  Buffer source(port, 60000);
  const Buffer target(port, 60000);
  for (uint8_t round = 1; round < 100; ++round) {
    source.bytes.assign(source.bytes.size(), round);
    ASSERT_EQ(pair.a.post({.list = {source.sge()}, .remote = target.remote()}), 0);
    // Like NCCL's LL kernels: once a byte is there, so is every byte before it.
    const auto landed = [&](size_t i) { return __atomic_load_n(&target.bytes[i], __ATOMIC_ACQUIRE) == round; };
    for (const auto deadline = Clock::now() + 30s; !landed(30000);) ASSERT_LT(Clock::now(), deadline);
    for (size_t i = 0; i < 30000; i += 50) ASSERT_TRUE(landed(i));
    pair.a.next();
  }
}

TEST(Timeline, QueuesBehindBusyTimeAndGivesNothingForIdleTime) {
  Timeline timeline{};
  EXPECT_EQ(timeline.book(100, 10), 110);
  EXPECT_EQ(timeline.book(100, 10), 120);
  EXPECT_EQ(timeline.book(500, 10), 510);
}

TEST(Timeline, ALateSenderFillsTheGapsItMissed) {
  Timeline timeline{};
  for (Time start = 0; start < 100; start += 20) timeline.book(start, 10);
  EXPECT_EQ(timeline.book(15, 20), 55);
  EXPECT_EQ(timeline.book(0, 10), 60);
  EXPECT_EQ(timeline.book(0, 15), 95);
}

TEST(Timeline, NeverOverbooksWhenItForgets) {
  Timeline timeline{};
  for (Time start = 0; start < 20000; start += 20) timeline.book(start, 10);
  EXPECT_GE(timeline.book(0, 10000), 20000);
}

}  // namespace
}  // namespace braid::sim
