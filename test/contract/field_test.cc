// Set-ups and limits that clusters and frameworks bring. docs/reference/field-cases.md lists them with the other files'
// tests.
#include <fcntl.h>
#include <poll.h>
#include <spdlog/sinks/null_sink.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <set>
#include <thread>

#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

using sim::Counters;

HostSpec hostWithPorts(const std::string& ports, const Environment& more = {}) {
  return simulatedHost({{"SIMVERBS_PORTS", ports}, {"SIMVERBS_QUIET", "1"}}).with(more);
}

// The warnings of both hosts, after two connections on each of the first `devices`.
Log warningsOfConnections(const HostSpec& sender, const HostSpec& receiver, int devices = 1) {
  const Script sends = [=] {
    Net net;
    for (int i = 0; i < 2 * devices; ++i) sendAll(connectToPeer(net, i % devices), sample());
  };
  const Script receives = [=] {
    Net net;
    for (int i = 0; i < 2 * devices; ++i) receiveAll(acceptPeer(net, i % devices), sample());
  };
  const Logs logs = run({sender, sends}, {receiver, receives});
  std::string warnings;
  for (const Log& log : {logs.first, logs.second}) {
    for (const std::string& line : log.linesWith({"WARN "})) warnings += line + "\n";
  }
  return Log(warnings);
}

void expectOnlyWarning(const Log& log, const Words& words) {
  EXPECT_TRUE(log.warns(words));
  EXPECT_EQ(log.linesWith({"WARN "}).size(), 1U) << log.text();
}

TEST(Hca, TheNoteAlsoComesWhereAPrefixExcludesTwoOrTheNamedPortIsUnusable) {
  const auto logWith = [](const std::string& hca) {
    return run(hostWithPorts("max,max,max,max,max,max,max,max,max,max,max", {{"NCCL_IB_HCA", hca}}), [] { Net(); });
  };
  EXPECT_TRUE(logWith("^sim1").says({"NCCL_IB_HCA: 'sim1'", "sim10", "'^='"}));
  EXPECT_TRUE(logWith("sim1:2,sim2").says({"NCCL_IB_HCA: 'sim1'", "sim10", "'='"}));
  for (const char* meant : {"=sim1", "sim1,sim10", "sim"}) EXPECT_FALSE(logWith(meant).says({"matches both"}));
}

TEST(NcclVariables, NameTheVerbsLibrary) {
  HostSpec spec = simulatedHost({{"NCCL_IBVERBS_LIB", SIMULATOR_PATH}});
  spec.environment.erase("BRAID_VERBS_LIBRARY");
  EXPECT_GT(run(spec, looping(sample())).bytesByRail()["sim0:1"].sent, 0U);

  // The filter keeps this machine's own RDMA ports out.
  const Log log = run(spec.with({{"NCCL_IBVERBS_LIB", "/nowhere.so"}, {"NCCL_IB_HCA", "=none"}}), [] { Net(); });
  EXPECT_TRUE(log.warns({"NCCL_IBVERBS_LIB", "/nowhere.so"}));
}

TEST(MixedHosts, PairTheFastPortsThatNcclChoseWhereverTheyAre) {
  const auto with = [](const char* links, const char* speeds) {
    return hostWithPorts("max,max,max", {{"SIMVERBS_LINK", links}, {"SIMVERBS_SPEED", speeds}});
  };
  const Script sender = [] {
    Net net;
    sendAll(connectToPeer(net, 1), singles({128 * kKiB}));
  };
  const Script receiver = [] {
    Net net;
    receiveAll(acceptPeer(net, 2), singles({128 * kKiB}));
  };
  const Logs logs = run({with("roce,ib,ib", "25gbit,400gbit,25gbit"), sender},
                        {with("ib,roce,ib", "25gbit,25gbit,400gbit"), receiver});
  EXPECT_EQ(logs.first.bytesByRail()["sim1:1"].sent, 128 * kKiB);
  EXPECT_EQ(logs.second.bytesByRail()["sim2:1"].received, 128 * kKiB);
  EXPECT_TRUE(logs.first.hasNoWarning());
}

TEST(MixedHosts, WithNoKindOfPortInCommonUseTcpAndSayWhatEachHas) {
  const HostSpec spec = hostWithPorts("max,max").carrying(Transport::kTcp);
  expectOnlyWarning(
      warningsOfConnections(spec.with({{"SIMVERBS_LINK", "ib,roce6"}}), spec.with({{"SIMVERBS_LINK", "roce"}})),
      {"over TCP", "InfiniBand (sim0:1) and RoCE with IPv6 (sim1:1)", "RoCE with IPv4 (sim0:1, sim1:1)",
       "NCCL_IB_HCA"});
}

// Each connection has one route then, as where each GPU has one near NIC.
const Environment kOwnRailOnly{{"BRAID_BORROW", "off"}};

TEST(MixedHosts, GetOneWarningThatNamesTheRailsWithEachMtu) {
  const HostSpec spec = hostWithPorts("max,max,max", kOwnRailOnly);
  expectOnlyWarning(warningsOfConnections(spec, spec.with({{"SIMVERBS_MTU", "1024,4096,2048"}}), 3),
                    {"4096 (sim0:1, sim1:1, sim2:1)", "1024 (sim0:1) and 2048 (sim2:1)", "set them alike"});
}

TEST(MixedHosts, GetOneWarningOfAMissingRailThatNoConnectionWouldUse) {
  const HostSpec spec = hostWithPorts("max,max,max", kOwnRailOnly);
  expectOnlyWarning(warningsOfConnections(spec, spec.with({{"NCCL_IB_HCA", "^sim2"}}), 2),
                    {"3 usable rails (sim0:1, sim1:1, sim2:1)", "2 (sim0:1, sim1:1)", "is down", "NCCL_IB_HCA"});
}

// Sending and receiving queue pairs are made in turn, as on every rank.
void expectOnSecondMember(double share, const Environment& settings, int connections, double tolerance) {
  SCOPED_TRACE(testing::PrintToString(settings));
  run(hostWithPorts("1gbit", {{"SIMVERBS_LINK", "roce"}, {"SIMVERBS_BOND", "1"}}).with(settings), [=] {
    Net net;
    std::vector<Loop> loops;
    while (std::ssize(loops) < connections) loops.push_back(connectLoop(net));
    for (const Loop& loop : loops) transfer(loop, stream(64, 64 * kKiB));
    const auto onSecond = static_cast<double>(host::count(&Counters::bytesOnSecondMember));
    EXPECT_NEAR(onSecond / static_cast<double>(host::count(&Counters::bytesWritten)), share, tolerance);
  });
}

TEST(Bond, BothMembersCarryOneConnection) { expectOnSecondMember(0.5, {}, 1, 0.35); }

TEST(Bond, BothMembersCarryConnectionsOfOneLane) {
  expectOnSecondMember(0.5, {{"BRAID_LANES", "1"}}, 4, 0.01);
  expectOnSecondMember(0.5, {{"BRAID_LANES", "1"}, {"SIMVERBS_DMABUF", "1"}}, 4,
                       0.01);  // with a third one, for flushes
}

TEST(Bond, AnotherVendorsQueuePairsEnterInitOnlyOnce) {
  expectOnSecondMember(0, {{"BRAID_LANES", "1"}, {"SIMVERBS_BOND", "0"}}, 4, 0.01);
}

const Environment kQuickResolution{
    {"SIMVERBS_LINK", "roce"}, {"BRAID_TRANSPORT", "verbs"}, {"NCCL_IB_MQP_RETRY_SLEEP_MSEC", "1"}};

TEST(Unresolved, QueuePairsAreRetried) {
  const HostSpec spec = hostWithPorts("max", kQuickResolution).with({{"SIMVERBS_UNRESOLVED", "4"}});
  EXPECT_TRUE(warningsOfConnections(spec, spec).hasNoWarning());
}

TEST(Unresolved, QueuePairsFailAfterNcclsCountOfRetries) {
  const Environment hopeless{
      {"SIMVERBS_UNRESOLVED", "3"}, {"NCCL_IB_MQP_RETRY_CNT", "2"}, {"BRAID_PROBE_TIMEOUT_MS", "1"}};
  run(hostWithPorts("max", kQuickResolution).with(hopeless), [] {
    Net net;
    EXPECT_EQ(resultOf([&] { connectLoop(net); }), ncclRemoteError);
    EXPECT_TRUE(host::log().warns({"sim0:1 (10.200.0.1)", "No route to host", "check the routes"}));
  });
}

// The simulator enforces SIMVERBS_MAX_LOCKED_BYTES in its place. Returns it as an error must give it.
std::string limitLockedMemory() {
  rlimit limit{};
  checked(getrlimit(RLIMIT_MEMLOCK, &limit), "read the limit on locked memory");
  limit.rlim_cur = std::min<rlim_t>(8 * kMiB, limit.rlim_max);
  checked(setrlimit(RLIMIT_MEMLOCK, &limit), "set the limit on locked memory");
  return "locked memory is " + std::to_string(limit.rlim_cur) + " bytes";
}

TEST(LockedMemory, ARefusalGivesTheBytesTheLimitAndHowToRaiseIt) {
  run(hostWithPorts("max", {{"SIMVERBS_MAX_LOCKED_BYTES", std::to_string(8 * kMiB)}}), [] {
    const std::string limit = limitLockedMemory();
    Net net;
    const Loop loop = connectLoop(net);
    EXPECT_EQ(resultOf([&] { Buffer(loop.sender, 16 * kMiB).revoke(); }), ncclSystemError);
    EXPECT_TRUE(host::log().warns({"connection to", "sim0", std::to_string(16 * kMiB), limit, "ulimit -l"}));
    transfer(loop, sample());
  });
}

// A driver gives the same ENOMEM for a queue that exceeds the NIC's limit and for one that cannot be locked.
TEST(LockedMemory, IsAlsoNamedWhereADeviceOrAQueueIsRefused) {
  for (const char* variable : {"SIMVERBS_MAX_LOCKED_BYTES", "SIMVERBS_MAX_CQ", "SIMVERBS_MAX_QP"}) {
    SCOPED_TRACE(variable);
    run(hostWithPorts("max", {{variable, "0"}, {"BRAID_TRANSPORT", "verbs"}}), [] {
      const std::string limit = limitLockedMemory();
      EXPECT_NE(resultOf(looping(sample())), ncclSuccess);
      EXPECT_TRUE(host::log().warns({"sim0", limit, "ulimit -l"}));
    });
  }
}

// With GPUDirect, each receiver needs a queue pair for flushes beside its lanes.
TEST(SmallNic, GivesAHundredReceiversOfGpuMemoryFewerLanes) {
  const HostSpec spec =
      hostWithPorts("max", {{"SIMVERBS_MAX_CQ", "64"}, {"SIMVERBS_MAX_QP", "256"}, {"SIMVERBS_DMABUF", "1"}});
  const Script sender = [] {
    Net net;
    std::vector<Sender> comms;
    while (comms.size() < 100) comms.push_back(connectToPeer(net));
    EXPECT_LT(host::count(&Counters::qpsLive), 2 * comms.size());
    for (const Sender& comm : comms) sendAll(comm, singles({40 * kKiB}));
  };
  const Script receiver = [] {
    Net net;
    std::vector<Receiver> comms;
    while (comms.size() < 100) comms.push_back(acceptPeer(net));
    for (const Receiver& comm : comms) receiveAll(comm, singles({40 * kKiB}));
  };
  EXPECT_TRUE(run({spec, sender}, {spec, receiver}).first.hasNoWarning());
}

// The peer's stream keeps the listener readable all the while.
TEST(Accept, DoesNotSpinWithoutDescriptorsAndGoesOnOnceThereAreSome) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const Script listening = [] {
    Net net;
    Listener listener(net);
    rlimit usual{};
    checked(getrlimit(RLIMIT_NOFILE, &usual), "read the limit on descriptors");
    const rlim_t lowestFree = Descriptor(dup(STDERR_FILENO), "find a free descriptor").get();
    const rlimit none{lowestFree, usual.rlim_max};
    checked(setrlimit(RLIMIT_NOFILE, &none), "lower the limit on descriptors");
    host::tell(listener.handle());
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(milliseconds(500));
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
    EXPECT_FALSE(listener.tryAccept());
    checked(setrlimit(RLIMIT_NOFILE, &usual), "raise the limit on descriptors");
    receiveAll(listener.accept(), sample());
  };
  run(sending(tcpHost(), sample()), {tcpHost(), listening});
}

TEST(GpuDirect, IsOfferedNicByNicAndTheLogNamesThoseWithout) {
  const TemporaryDirectory sysfs;
  const Log log = run(hostWithPorts("max,max", {{"SIMVERBS_DMABUF", "1,0"}, {"BRAID_SYSFS_ROOT", sysfs.path()}}), [] {
    Net net;
    EXPECT_EQ(net.properties(0).ptrSupport, NCCL_PTR_HOST | NCCL_PTR_DMABUF);
    EXPECT_EQ(net.properties(1).ptrSupport, NCCL_PTR_HOST);
  });
  EXPECT_TRUE(log.says({"no GPUDirect on sim1:1:", "DMA-BUF", "nvidia-peermem"}));
}

TEST(Library, LeavesTheProgramsSpdlogAloneAndIsNotSilencedByIt) {
  const Log log = run(tcpHost(), [] {
    const auto namesake = spdlog::null_logger_mt("braid");
    spdlog::set_default_logger(namesake);
    spdlog::set_level(spdlog::level::off);
    looping(sample())();
    int loggers = 0;
    spdlog::apply_all([&](const auto& /*logger*/) { ++loggers; });
    EXPECT_EQ(loggers, 1);
    EXPECT_EQ(spdlog::default_logger(), namesake);
    EXPECT_EQ(spdlog::get_level(), spdlog::level::off);
    spdlog::shutdown();  // the line of byte counters is still to come
    looping(sample())();
  });
  EXPECT_TRUE(log.says({"NET/Braid: version"}));
}

// A data loader's worker, which holds copies of all descriptors for as long as it lives.
class ForkedWorker {
 public:
  ForkedWorker() : pid_(checked(fork(), "fork")) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (true) pause();
  }
  ForkedWorker(const ForkedWorker&) = delete;
  ~ForkedWorker() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

SUITE_ON(Fork, allFabrics());

TEST_P(Fork, WorkersThatLiveOnOrAreKilledHideNothingFromThePeer) {
  const Plan plan = stream(24, 200 * kKiB, 4);
  const Script sender = [&] {
    Net net;
    std::optional<ForkedWorker> worker;
    {
      const Sender comm = connectToPeer(net);
      SendPump pump(comm, plan);
      for (int epoch = 0; epoch < 3; ++epoch) {
        pump.step();
        worker.emplace();
      }
      finish({&pump});
    }
    sendAll(connectToPeer(net), sample());
    host::meet();
  };
  const Script receiver = [&] {
    Net net;
    const Receiver comm = acceptPeer(net);
    receiveAll(comm, plan);
    EXPECT_EQ(resultOf([&] { receiveAll(comm, sample()); }), ncclRemoteError) << "the sender has closed";
    receiveAll(acceptPeer(net), sample());
    host::meet();
  };
  EXPECT_TRUE(run({first(), sender}, {second(), receiver}).first.hasNoWarning());
}

TEST_P(Fork, AWorkerDoesNotAnswerForARankThatHasDied) {
  const Script sender = [] {
    Net net;
    auto handle = host::hear<Handle>();
    const auto [rank, worker] = host::hear<std::array<pid_t, 2>>();
    const Descriptor ending(static_cast<int>(syscall(SYS_pidfd_open, rank, 0)), "watch the rank");
    host::meet();
    pollfd ended{ending.get(), POLLIN, 0};
    waitFor("the rank to die", [&] { return poll(&ended, 1, 0) == 1; });
    EXPECT_EQ(resultOf([&] { waitFor("connect", [&] { return tryConnect(net, handle).has_value(); }); }),
              ncclRemoteError);
    kill(worker, SIGKILL);
  };
  const Script receiver = [] {
    Net net;
    const Listener listener(net);
    const pid_t worker = checked(fork(), "fork");
    // It allocates nothing, since another thread may have held a sanitizer's lock at the fork.
    if (worker == 0) _exit(static_cast<int>(sleep(30)));
    host::tell(listener.handle());
    host::tell(std::array{getpid(), worker});
    host::meet();
    host::vanish();
  };
  run({first().with({{"BRAID_CONNECT_TIMEOUT_MS", "300"}}), sender}, {second(), receiver});
}

std::set<int> descriptorsThatSurviveExec() {
  std::set<int> surviving;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    if (fcntl(fd, F_GETFD) == 0) surviving.insert(fd);
  }
  return surviving;
}

TEST_P(Fork, ASpawnedProgramInheritsNoDescriptor) {
  run(first(), [] {
    const std::set<int> before = descriptorsThatSurviveExec();
    Net net;
    const Loop loop = connectLoop(net);
    transfer(loop, sample());
    EXPECT_EQ(descriptorsThatSurviveExec(), before);
  });
}

}  // namespace
}  // namespace braid::contract
