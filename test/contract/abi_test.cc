// The tables, their devices, and the life of a communicator.
#include <algorithm>
#include <csignal>
#include <set>

#include "harness/traffic.h"

namespace braid::contract {
namespace {

SUITE_ON(Abi, allFabrics());

// The driver hands over a struct full of 0xa5, which is valid in no field.
void expectFilled(const ncclNetProperties_v12_t& props) {
  constexpr uint64_t kRubbish = 0xa5a5a5a5a5a5a5a5;
  ASSERT_NE(reinterpret_cast<uintptr_t>(props.name), kRubbish);
  ASSERT_NE(reinterpret_cast<uintptr_t>(props.pciPath), kRubbish);
  EXPECT_TRUE(props.pciPath == nullptr || std::filesystem::exists(props.pciPath));
  EXPECT_NE(props.guid, kRubbish);
  EXPECT_EQ(props.ptrSupport & ~(NCCL_PTR_CUDA | NCCL_PTR_DMABUF), NCCL_PTR_HOST);
  EXPECT_EQ(props.regIsGlobal & ~1, 0);
  EXPECT_EQ(props.forceFlush & ~1, 0);
  EXPECT_GT(props.speed, 0);
  EXPECT_GE(props.port, 0);
  EXPECT_GE(props.latency, 0.0F);
  EXPECT_GT(props.maxComms, 0);
  EXPECT_EQ(props.maxRecvs, kMaxRecvs);
  EXPECT_EQ(props.netDeviceType, NCCL_NET_DEVICE_HOST);
  EXPECT_EQ(props.netDeviceVersion, 0);
  for (const size_t limit : {props.maxP2pBytes, props.maxCollBytes}) {
    EXPECT_GE(limit, 1024 * kMiB);
    EXPECT_LE(limit, NCCL_MAX_NET_SIZE_BYTES);
  }
  EXPECT_GE(props.maxMultiRequestSize, 1);
  EXPECT_GE(props.railId, NCCL_NET_ID_UNDEF);
  EXPECT_GE(props.planeId, NCCL_NET_ID_UNDEF);
}

std::vector<int> membersOf(const ncclNetProperties_v12_t& props) {
  return {props.vProps.devs, props.vProps.devs + std::clamp(props.vProps.ndevs, 0, NCCL_NET_MAX_DEVS_PER_NIC_V12)};
}

// NCCL 2.21 to 2.23 would then post sends that are longer than their receives, and GPU memory without GPUDirect.
TEST_P(Abi, V8DoesNotInviteTheUsersBuffers) {
  run(first(), [] { EXPECT_EQ(Net(8).properties(0).regIsGlobal, 0); });
}

TEST_P(Abi, EveryVersionFillsEveryProperty) {
  run(first(), [] {
    for (int version = driver::kOldestVersion; version <= driver::kNewestVersion; ++version) {
      SCOPED_TRACE("v" + std::to_string(version));
      Net net(version);
      EXPECT_STREQ(net.name(), "Braid");
      ASSERT_EQ(net.deviceCount(), static_cast<int>(rails().size()));
      std::set<std::string> names;
      std::set<std::pair<uint64_t, int>> budgets;
      for (int dev = 0; dev < net.deviceCount(); ++dev) {
        const ncclNetProperties_v12_t props = net.properties(dev);
        ASSERT_NO_FATAL_FAILURE(expectFilled(props));
        EXPECT_EQ(membersOf(props), std::vector{dev});
        EXPECT_EQ(props.latency, net.properties(0).latency) << "ranks would choose different algorithms";
        EXPECT_TRUE(std::string(props.name).starts_with("braid-")) << props.name;
        EXPECT_TRUE(names.insert(props.name).second) << "NCCL would take two devices for one";
        EXPECT_TRUE(budgets.emplace(props.guid, props.port).second) << "two devices would share their bandwidth";
      }
    }
  });
}

TEST_P(Abi, EveryVersionMovesData) {
  const Log log = run(first(), [] {
    for (int version = driver::kOldestVersion; version <= driver::kNewestVersion; ++version) {
      SCOPED_TRACE("v" + std::to_string(version));
      Net net(version);
      EXPECT_EQ(net.setNetAttr({{8, -1, 2, -1}, {8, -1, 2, -1}, 1U << 6, 0, 0}), ncclSuccess);
      transfer(connectLoop(net), sample());
    }
  });
  EXPECT_TRUE(log.hasNoWarning());
}

TEST_P(Abi, TheV8OnlyBuildTalksToTheFullOne) {
  const Script old = [] {
    Net net(0, NCCL_NET_TRAFFIC_CLASS_UNDEF, V8_PLUGIN_PATH);
    EXPECT_EQ(net.version(), 8);
    sendAll(connectToPeer(net), sample());
  };
  run({first(), old}, receiving(second(), sample()));
}

TEST_P(Abi, ACommunicatorOutlivesAnotherOnesFinalize) {
  run(first(), [] {
    std::optional<Net> early(std::in_place);
    Net late;
    const Loop loop = connectLoop(late);
    transfer(connectLoop(*early), sample());
    early.reset();
    transfer(loop, sample());
    transfer(connectLoop(late), sample());
  });
}

TEST_P(Abi, CloseAndDeregisterAcceptNull) {
  run(first(), [] {
    Net net;
    EXPECT_EQ(net.closeSend(nullptr), ncclSuccess);
    EXPECT_EQ(net.closeRecv(nullptr), ncclSuccess);
    EXPECT_EQ(net.closeListen(nullptr), ncclSuccess);
    EXPECT_EQ(net.deregMr(nullptr, nullptr), ncclSuccess);
    const Loop loop = connectLoop(net);
    EXPECT_EQ(net.deregMr(loop.sender.get(), nullptr), ncclSuccess);
    EXPECT_EQ(net.deregMr(loop.receiver.get(), nullptr), ncclSuccess);
    transfer(loop, sample());
  });
}

TEST_P(Abi, ADeviceThatDoesNotExistIsAnError) {
  run(first(), [] {
    Net net;
    const Listener listener(net);
    for (const int dev : {-1, net.deviceCount()}) {
      EXPECT_NE(resultOf([&] { net.properties(dev); }), ncclSuccess);
      EXPECT_NE(resultOf([&] { Listener(net, dev).handle(); }), ncclSuccess);
      EXPECT_NE(resultOf([&] { connect(net, listener.handle(), dev); }), ncclSuccess);
      EXPECT_NE(resultOf([&] { net.fuse({0, dev}); }), ncclSuccess);
    }
    EXPECT_NE(resultOf([&] { net.fuse({}); }), ncclSuccess);
    EXPECT_TRUE(host::log().warns({"device"}));
    EXPECT_EQ(net.deviceCount(), static_cast<int>(rails().size()));
  });
}

TEST_P(Abi, LeavesStdoutAndSignalsToTheProgram) {
  run(first(), [] {
    const auto handlers = [] {
      std::vector<void (*)(int)> all;
      for (int signal = 1; signal < SIGRTMIN; ++signal) {
        struct sigaction action {};
        if (sigaction(signal, nullptr, &action) == 0) all.push_back(action.sa_handler);
      }
      return all;
    };
    const auto before = handlers();
    const Descriptor original(dup(STDOUT_FILENO), "keep stdout");
    const Descriptor captured(memfd_create("stdout", 0), "make a memfd");
    dup2(captured.get(), STDOUT_FILENO);
    const ncclResult_t result = resultOf(looping(sample()));
    std::fflush(stdout);
    dup2(original.get(), STDOUT_FILENO);
    EXPECT_EQ(lseek(captured.get(), 0, SEEK_END), 0) << "something wrote to stdout";
    EXPECT_EQ(result, ncclSuccess);
    EXPECT_EQ(handlers(), before);
  });
}

SUITE_ON(Fusion, fabricsWithSeveralRails());

TEST_P(Fusion, AFusedDeviceFollowsThePhysicalOnesAndSumsItsMembers) {
  for (const int version : {9, 12}) {
    run(first(), [version] {
      Net net(version);
      const int physical = net.deviceCount();
      const int fused = net.fuse({0, 1});
      ASSERT_EQ(fused, physical);
      EXPECT_EQ(net.deviceCount(), physical + 1);
      const ncclNetProperties_v12_t props = net.properties(fused);
      ASSERT_NO_FATAL_FAILURE(expectFilled(props));
      EXPECT_EQ(membersOf(props), (std::vector{0, 1}));
      EXPECT_EQ(props.speed, net.properties(0).speed + net.properties(1).speed);
      const std::vector<std::string> names = net.deviceNames();
      EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
    });
  }
}

TEST_P(Fusion, AFusedDeviceUsesAllItsMembersAndNoOtherRail) {
  const HostSpec spec = first().with({{"BRAID_BORROW", "off"}, {"BRAID_WEIGHTS", "equal"}});
  const Log log = run(spec, [] {
    Net net;
    transfer(connectLoop(net, net.fuse({0, 1})), stream(16, 128 * kKiB));
  });
  EXPECT_NEAR(log.shareSent(rails()[0]), 0.5, 0.1);
  EXPECT_DOUBLE_EQ(log.shareSent(rails()[0]) + log.shareSent(rails()[1]), 1);
}

TEST_P(Fusion, AFusedDeviceTalksToAPlainOne) {
  const Script fused = [] {
    Net net;
    sendAll(connectToPeer(net, net.fuse({0, 1})), sample());
  };
  run({first(), fused}, receiving(second(), sample()));
}

}  // namespace
}  // namespace braid::contract
