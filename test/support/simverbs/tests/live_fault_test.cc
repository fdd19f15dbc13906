// Faults in real time.
#include <sys/wait.h>

#include "faults.h"

namespace braid::sim {
namespace {

constexpr Options kPatient{.gidIndex = 3, .timeout = 20, .retries = 7};
constexpr Options kHasty{.gidIndex = 3, .timeout = 15, .retries = 7};  // 134 ms

class LiveFaults : public SimTest {
 protected:
  LiveFaults() {
    set("SIMVERBS_PORTS", "max,max");
    set("SIMVERBS_LINK", "roce");
    set("SIMVERBS_HOST", "here");
  }

  static int command(const std::string& words) { return WEXITSTATUS(std::system((FAULT_COMMAND " " + words).c_str())); }
  static void inject(const char* device, const char* action) { ASSERT_TRUE(injectFault("here", device, action)); }
};

TEST_F(LiveFaults, TheCommandReachesAnotherHostByNameOrNumber) {
  Child other([this](const Channel& parent) {
    set("SIMVERBS_HOST", "there");
    const Port port(1);
    parent.put(true);
    for (const ibv_event_type type : {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}) {
      EXPECT_EQ(takeEvents(port, 10s), Events{type});
      parent.put(stateOf(port));
    }
  });
  other.channel().get<bool>();
  const Port bystander(1);
  EXPECT_EQ(command("there sim1 down"), 0);
  EXPECT_EQ(other.channel().get<ibv_port_state>(), IBV_PORT_DOWN);
  EXPECT_EQ(command("--fabric " + directory + "/fabric 1 all restore"), 0);
  EXPECT_EQ(other.channel().get<ibv_port_state>(), IBV_PORT_ACTIVE);
  EXPECT_TRUE(other.succeeded());
  EXPECT_EQ(takeEvents(bystander), Events{});
}

TEST_F(LiveFaults, AFaultWaitsForItsHost) {
  EXPECT_EQ(command("all sim1 down"), 0);
  const Port from(0);
  const Port to(1);
  EXPECT_EQ(stateOf(from), IBV_PORT_ACTIVE);
  EXPECT_EQ(stateOf(to), IBV_PORT_DOWN);
  Transfer link(from, to, {.gidIndex = 3}, kPatient);
  link.post();
  EXPECT_EQ(link.pair.a.next().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(LiveFaults, BadWordsAreRefused) {
  EXPECT_EQ(command("all sim0"), 2);
  for (const char* words : {"all mlx5_0 down", "all sim0 up", "all sim0 move-gid=29", "'' sim0 down"}) {
    EXPECT_EQ(command(words), 1) << words;
  }
  EXPECT_FALSE(injectFault("all", "sim0", "up"));
}

TEST_F(LiveFaults, AWriteRunsOnceAfterEachFault) {
  struct Case {
    const char* device;
    const char* action;
    bool arrives;
  };
  const Port from(0);
  const Port to(1);
  for (const Case& each :
       {Case{"sim0", "down", false}, Case{"sim1", "lose", false}, Case{"sim0", "lose-out", false},
        Case{"sim1", "lose-in", false}, Case{"sim0", "lose-in", true}, Case{"sim1", "lose-out", true},
        Case{"sim0", "pause", false}, Case{"sim1", "pause", false}}) {
    SCOPED_TRACE(std::string(each.device) + " " + each.action);
    Transfer link(from, to, each.action == std::string("pause") ? Options{.gidIndex = 3, .timeout = 0} : kHasty,
                  kPatient);
    inject(each.device, each.action);
    link.post();
    if (each.arrives) waitUntil([&] { return link.target.written() == Transfer::kBytes; });
    EXPECT_FALSE(link.pair.a.poll(20ms));
    EXPECT_EQ(link.target.written() != 0, each.arrives);
    inject("all", "restore");
    EXPECT_EQ(link.pair.a.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(takeStatuses(link.pair.b), successes(1));
    EXPECT_TRUE(link.target.holds(1));
  }
}

TEST_F(LiveFaults, ALaterPacketBringsANak) {
  const Port from(0);
  const Port to(1);
  Transfer link(from, to, {.gidIndex = 3, .timeout = 0}, kPatient);
  inject("sim0", "lose");
  link.post();
  EXPECT_FALSE(link.pair.a.poll(20ms));
  inject("sim0", "restore");
  link.post();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(link.pair.a.next().status, IBV_WC_SUCCESS);
}

TEST_F(LiveFaults, AMovedGidStrandsItsQueuePairs) {
  const Port from(0);
  const Port to(1);
  Transfer old(from, to, {.gidIndex = 3}, kPatient);
  inject("sim1", "move-gid=2");
  EXPECT_EQ(takeEvents(to, 10s), Events{IBV_EVENT_GID_CHANGE});
  inject("sim1", "restore");
  Transfer moved(from, to, kPatient, {.gidIndex = 5});
  old.post();
  moved.post();
  EXPECT_EQ(old.pair.a.next().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(moved.pair.a.next().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace braid::sim
