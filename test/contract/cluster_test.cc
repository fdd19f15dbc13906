// What real NICs and real hosts have that the simplest simulated ones lack, and where Braid must not fall to TCP.
#include <dlfcn.h>
#include <pthread.h>

#include <fstream>

#include "harness/traffic.h"

namespace braid::contract {
namespace {

using sim::Counters;
namespace fs = std::filesystem;

class MadeUpSysfs : public TemporaryDirectory {
 public:
  Environment variables() const { return {{"BRAID_SYSFS_ROOT", path()}}; }

  void addPciFunction(const std::string& device, const std::string& function) const {
    fs::create_directories(path() / "devices" / function);
    fs::create_directories(path() / "class/infiniband" / device);
    fs::create_directory_symlink(path() / "devices" / function, path() / "class/infiniband" / device / "device");
  }
};

const Environment kInAPod{{"SIMVERBS_LINK", "roce"}, {"SIMVERBS_GID_OFFSET", "4"}, {"SIMVERBS_FOREIGN_GIDS", "1"}};

TEST(Pod, PassesOverTheGidsWhoseTypeSysfsRefusesToShow) {
  const MadeUpSysfs sysfs;
  for (int slot = 0; slot < 4; ++slot)
    fs::create_directories(sysfs.path() / "class/infiniband/sim0/ports/1/gid_attrs/types" / std::to_string(slot));
  EXPECT_TRUE(run(simulatedHost(kInAPod).with(sysfs.variables()), looping(sample())).hasNoWarning());
}

TEST(Pod, SaysWhyAnotherNamespacesGidDoesNotWork) {
  run(simulatedHost(kInAPod).with({{"NCCL_IB_GID_INDEX", "3"}, {"SIMVERBS_QUIET", "1"}}), [] {
    Net net;
    EXPECT_NE(resultOf([&] { connectLoop(net); }), ncclSuccess);
    EXPECT_TRUE(host::log().warns({"another network namespace", "NCCL_IB_GID_INDEX"}));
  });
}

void expectDataDirect(const Environment& settings, bool used) {
  const HostSpec spec = simulatedHost({{"SIMVERBS_DMABUF", "1"}, {"SIMVERBS_DATA_DIRECT", "1"}}).with(settings);
  run(spec, [=] {
    Net net;
    const ncclNetProperties_v12_t properties = net.properties(0);
    EXPECT_EQ(properties.forceFlush, used ? 1 : 0);
    EXPECT_STREQ(properties.pciPath, used ? "/sys/devices/pcifffe:00/fffe:00:01.0/fffe:01:00.0" : nullptr);
    const Descriptor file(memfd_create("gpu", 0), "make a file");
    checked(ftruncate(file.get(), kMiB), "size a file");
    const Mapping addresses(kMiB);
    const Loop loop = connectLoop(net);
    const Owned registration = loop.receiver.registerDmaBuf(addresses.data(), kMiB, file.get());
    EXPECT_EQ(host::count(&Counters::registrationsDataDirect), used ? 1U : 0U);
  });
}

TEST(DataDirect, IsUsedAsNcclWouldUnlessTurnedOff) {
  expectDataDirect({{"BRAID_SYSFS_ROOT", "/sys"}}, true);
  expectDataDirect({{"NCCL_IB_DATA_DIRECT", "0"}}, false);
}

TEST(Speed, OfABondIsThatOfAllItsMembers) {
  const HostSpec spec = simulatedHost({{"SIMVERBS_BOND", "1"}, {"SIMVERBS_SPEED", "200gbit"}});
  run(spec, [] { EXPECT_EQ(Net().properties(0).speed, 400'000); });
  run(spec.with({{"NCCL_IB_QUERY_PORT_SPEED", "0"}}), [] { EXPECT_EQ(Net().properties(0).speed, 200'000); });
}

// NCCL shares one port's bandwidth among the devices that have its GUID and its number.
TEST(Speed, OfOneWireIsCountedOnceWithSocketDirectAndTwiceForTwoPorts) {
  const auto secondPortWith = [](const std::string& function, int port) {
    const MadeUpSysfs sysfs;
    sysfs.addPciFunction("sim0", "pci0000:00/0000:00:01.0/0000:01:00.0");
    sysfs.addPciFunction("sim1", function);
    run(simulatedHost({{"SIMVERBS_PORTS", "max,max"}, {"SIMVERBS_ONE_CARD", "1"}}).with(sysfs.variables()), [=] {
      Net net;
      EXPECT_EQ(net.properties(1).guid, net.properties(0).guid);
      EXPECT_EQ(net.properties(1).port, port);
    });
  };
  secondPortWith("pci0000:80/0000:80:01.0/0000:81:00.0", 1);
  secondPortWith("pci0000:00/0000:00:01.0/0000:01:00.1", 2);
}

TEST(EmptyWrites, HaveRealKeys) {
  const HostSpec spec = simulatedHost({{"SIMVERBS_PORTS", "max,max"},
                                       {"SIMVERBS_EMPTY_KEYS", "1"},
                                       {"NCCL_IB_ADAPTIVE_ROUTING", "1"},
                                       {"BRAID_WEIGHTS", "equal"},
                                       {"BRAID_GROUPS", "1"}});
  EXPECT_TRUE(run(spec, looping(singles({0, 100, 2 * kMiB}))).hasNoWarning());
}

TEST(NcclVariables, ThatHaveNoEffectAreNamedOnce) {
  const Environment set{{"NCCL_IB_USE_INLINE", "1"}, {"NCCL_SOCKET_NTHREADS", "4"}, {"NCCL_IB_TIMEOUT", "18"}};
  const Log log = run(tcpHost(set), [] {
    const Net first;
    const Net second;
  });
  const auto lines = log.linesWith({"have no effect"});
  ASSERT_EQ(lines.size(), 1U) << log.text();
  EXPECT_TRUE(lines.front().ends_with(": NCCL_IB_USE_INLINE, NCCL_SOCKET_NTHREADS")) << lines.front();
}

SUITE_ON(NoMoreThreads, allFabrics());

TEST_P(NoMoreThreads, CostSpeedAndNotTheJob) {
  if (kSanitized) GTEST_SKIP() << "sanitizers start threads in a way of their own";
  run(first().with({{"BRAID_TCP_WORKERS", "4"}}), [] {
    Net net;
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, size_t{1} << 60);
    ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
    transfer(connectLoop(net), singles({100, 2 * kMiB}));
    if (first().transport == Transport::kTcp) {
      EXPECT_TRUE(host::log().warns({"0 of 4 TCP workers"}));
    }
  });
}

// A host with no RDMA port that Braid may use.
HostSpec withoutRdma(const Environment& more = {}) {
  return simulatedHost({{"NCCL_IB_HCA", "=none"}, {"BRAID_TRANSPORT", "auto"}}).with(more).carrying(Transport::kTcp);
}

void expectRefusalUnlessTcpIsMeant(const HostSpec& spec, const Words& words) {
  EXPECT_TRUE(run(spec, [] { EXPECT_NE(initResult(), ncclSuccess); }).warns(words));
  EXPECT_TRUE(run(spec.with({{"BRAID_TRANSPORT", "tcp"}}), looping(sample())).hasNoWarning());
}

TEST(Downgrade, IsRefusedWhereTheJobAsksForInfiniBand) {
  expectRefusalUnlessTcpIsMeant(withoutRdma({{"NCCL_NET", "IB"}}),
                                {"NCCL_NET=IB", "NCCL_IB_HCA", "BRAID_TRANSPORT=tcp"});
}

TEST(Downgrade, IsRefusedOnEfaAndSlingshot) {
  const MadeUpSysfs aws;
  aws.addPciFunction("rdmap16s27", "pci0000:10/0000:10:1b.0");
  std::ofstream(aws.path() / "devices/pci0000:10/0000:10:1b.0/vendor") << "0x1d0f\n";
  expectRefusalUnlessTcpIsMeant(withoutRdma(aws.variables()), {"EFA (rdmap16s27)", "aws-ofi-nccl"});
  const MadeUpSysfs cray;
  fs::create_directories(cray.path() / "class/cxi/cxi0");
  expectRefusalUnlessTcpIsMeant(withoutRdma(cray.variables()), {"Slingshot (cxi0)", "BRAID_TRANSPORT=tcp"});
}

// What init says to a logger in that library, and what it has printed meanwhile.
std::pair<ncclResult_t, std::string> initFrom(const char* nccl) {
  const auto logger = reinterpret_cast<ncclDebugLogger_t>(dlsym(dlopen(nccl, RTLD_NOW), "standInLogger"));
  const auto* plugin = static_cast<const ncclNet_v10_t*>(dlsym(dlopen(PLUGIN_PATH, RTLD_NOW), "ncclNetPlugin_v10"));
  unsetenv("NCCL_DEBUG");
  testing::internal::CaptureStderr();
  const ncclResult_t result = plugin->init(logger, nullptr);
  return {result, testing::internal::GetCapturedStderr()};
}

TEST(Downgrade, IsRefusedUnderAnNcclThatEncryptsItsSockets) {
  run(withoutRdma(), [] {
    const auto [result, printed] = initFrom(NCCL_WITH_TLS_PATH);
    EXPECT_EQ(result, ncclInvalidUsage);
    EXPECT_TRUE(Log(printed).says({"built to encrypt", "BRAID_TRANSPORT=tcp"}));
  });
  for (const HostSpec& spec : {tcpHost({{"BRAID_TRANSPORT", "tcp"}}), simulatedHost()})
    run(spec, [] { EXPECT_EQ(initFrom(NCCL_WITH_TLS_PATH).first, ncclSuccess); });
}

TEST(Downgrade, ThatStockWouldMakeTooIsSaidEvenWithoutNcclDebug) {
  run(withoutRdma(), [] {
    const auto [result, printed] = initFrom(NCCL_WITHOUT_TLS_PATH);
    EXPECT_EQ(result, ncclSuccess);
    EXPECT_TRUE(Log(printed).says({"over TCP, not RDMA", "NCCL_IB_HCA==none"}));
  });
}

}  // namespace
}  // namespace braid::contract
