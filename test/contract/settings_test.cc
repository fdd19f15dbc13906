// Bad settings, and the lines that every job logs.
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

TEST(Settings, ABadValueFailsInitWithItsNameAndWhatIsAllowed) {
  struct Case {
    const char* name;
    const char* value;
    const char* allowed;
  };
  for (const Case& bad : std::initializer_list<Case>{
           {"BRAID_TRANSPORT", "udp", "verbs"},
           {"BRAID_ROUTES", "lo weight=heavy", "number"},
           {"BRAID_ROUTES", "lo colour=red", "lanes="},
           {"BRAID_ROUTES", "nosuchrail0", "lo"},
           {"BRAID_LANES", "9", "1 to 8"},
           {"BRAID_WEIGHTS", "%s%n", "measured"},
           {"BRAID_BORROW", "far", "near"},
           {"BRAID_BORROW", "automatic", "auto, off"},
           {"BRAID_GROUPS", "-1", "auto, off, or a number"},
           {"BRAID_GROUPS", "1025", "1 to 1024"},
           {"BRAID_GROUPS", "2x", "auto, off, or a number"},
           {"BRAID_SPRAY", "2", "on or off"},
           {"BRAID_REPATH", "always", "on or off"},
           {"BRAID_SLICING", "maybe", "on or off"},
           {"BRAID_BATCH", "0", "1 to 32"},
           {"BRAID_TCP_WORKERS", "-1", "0 to 64"},
           {"BRAID_TCP_EAGER_BYTES", "16385", "0 to 16384"},
           {"BRAID_GPUDIRECT", "2", "on or off"},
           {"BRAID_REGISTRATION_CACHE", "none", "on or off"},
           {"BRAID_CONNECT_TIMEOUT_MS", "10s", "whole number"},
           {"BRAID_VERBS_LIBRARY", "/nonexistent/libibverbs.so", "rdma-core"},
           {"BRAID_PROBE_TIMEOUT_MS", "99999999999999999999", "whole number"},
       }) {
    const Log log = run(simulatedHost({{bad.name, bad.value}}), [] {
      EXPECT_NE(initResult(), ncclSuccess);
      EXPECT_NE(initResult(), ncclSuccess) << "the next communicator was let through";
    });
    EXPECT_TRUE(log.warns({bad.name, bad.value, bad.allowed}));
  }
}

TEST(Settings, AnUnknownNameGetsOneWarning) {
  const Log log = run(tcpHost({{"BRAID_LANE", "2"}}), [] {
    for (int i = 0; i < 2; ++i) looping(sample())();
  });
  EXPECT_EQ(log.linesWith({"WARN "}).size(), 1U);
  EXPECT_TRUE(log.warns({"BRAID_LANE ", "unknown"}));
}

TEST(Settings, AValueCannotForgeALogLine) {
  const Log log = run(tcpHost({{"BRAID_BORROW", "x\nINFO \x1b[2J"}}), [] { EXPECT_NE(initResult(), ncclSuccess); });
  EXPECT_EQ(log.text().find_first_of('\x1b'), std::string::npos);
  EXPECT_EQ(log.linesWith({}), log.linesWith({" NET/Braid: "}));
}

TEST(Settings, AnInterfaceThatDoesNotExistFailsInit) {
  const Log log = run(tcpHost({{"NCCL_SOCKET_IFNAME", "=nosuchrail0"}}), [] { EXPECT_NE(initResult(), ncclSuccess); });
  EXPECT_TRUE(log.warns({"NCCL_SOCKET_IFNAME", "nosuchrail0"}));
}

TEST(Settings, EagerBytesSayWhichTcpMessagesLeaveBeforeTheirReceive) {
  run(tcpHost({{"BRAID_TCP_EAGER_BYTES", "1000"}}), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer out(loop.sender, 1001);
    loop.sender.send(out.first(1000)).wait();
    keepPolling([&] { ASSERT_FALSE(loop.sender.trySend(out)); });
  });
}

SUITE_ON(Logging, allFabrics());

TEST_P(Logging, OneLineAtTheStart) {
  const Log log = run(first(), [] {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(initResult(), ncclSuccess);
  });
  std::string start = "INFO NET/Braid: version " PLUGIN_VERSION ", transport ";
  start += first().transport == Transport::kTcp ? "tcp, rails" : "verbs, rails";
  for (const std::string& rail : rails()) start += " " + rail;
  EXPECT_EQ(log.linesWith({start + ", GPUDirect ", ", tuner "}).size(), 1U) << log.text();
  EXPECT_TRUE(log.hasNoWarning());
}

TEST_P(Logging, TheBytesWhenTheLastConnectionClosesAndAtExit) {
  const Log log = run(first(), [] {
    Net net;
    transfer(connectLoop(net), singles({1000, 50'000}));
    waitFor("the line of byte counters", [] { return host::log().totalBytes().received == 51'000; });

    const Loop open = connectLoop(net);
    const std::string before = host::log().text();
    transfer(open, stream(100, 90));
    EXPECT_EQ(host::log().text(), before) << "messages must not be logged";
    host::exitNow();
  });
  EXPECT_EQ(log.totalBytes().sent, 60'000U);
  EXPECT_EQ(log.totalBytes().received, 60'000U);
}

}  // namespace
}  // namespace braid::contract
