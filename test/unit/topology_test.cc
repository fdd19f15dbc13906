#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/topology/cores.h"
#include "common/topology/gid.h"
#include "common/topology/interfaces.h"
#include "common/topology/name_filter.h"
#include "common/topology/numa.h"
#include "common/topology/pci.h"
#include "expect_error.h"

namespace braid::test {
namespace {

TEST(NameFilter, HasNcclsMeanings) {
  EXPECT_TRUE(NameFilter("").admit("mlx5_0", 1));
  EXPECT_TRUE(NameFilter("mlx5_1").admit("mlx5_10", 1));
  EXPECT_FALSE(NameFilter("=mlx5_1").admit("mlx5_10", 1));
  EXPECT_FALSE(NameFilter("^mlx5_1,mlx5_2").admit("mlx5_2", 1));
  EXPECT_TRUE(NameFilter("^=mlx5_1").admit("mlx5_10", 1));
  EXPECT_FALSE(NameFilter("mlx5_0:2").admit("mlx5_0", 1));
  const auto entry = NameFilter("mlx5_0::3:1").admit("mlx5_0", 2);
  EXPECT_EQ(entry->rail, 3);
  EXPECT_EQ(entry->plane, 1);
}

TEST(NameFilter, NotesAWholeNameThatIsAlsoAPrefix) {
  const std::set<std::string> names{"eth1", "eth10", "eth11", "eth2"};
  EXPECT_THAT(NameFilter("eth1,eth2").looseMatches(names), ElementsAre(HasSubstr("both eth1 and eth10, eth11")));
  EXPECT_THAT(NameFilter("^eth1,eth10").looseMatches(names), ElementsAre(HasSubstr("eth1 and eth11; ")));
  for (const char* meant : {"", "eth", "=eth1", "eth2"}) EXPECT_THAT(NameFilter(meant).looseMatches(names), IsEmpty());
}

Gid gid(int index, const char* address, int version) { return {index, *Address::parse(address), version}; }

TEST(GidChoice, PrefersRoutableRoceV2OfTheAskedFamilyAndRange) {
  const std::vector table{gid(4, "fe80::1", 1),  gid(5, "fe80::1", 2),  gid(6, "fd00::1", 1),   gid(7, "fd00::1", 2),
                          gid(8, "10.0.0.1", 1), gid(9, "10.0.0.1", 2), gid(10, "10.9.0.1", 1), gid(11, "10.9.0.1", 2)};
  EXPECT_EQ(chooseGid(Link::kRoce, table, {})->index, 9);
  EXPECT_EQ(chooseGid(Link::kRoce, table, {.roceVersion = 1})->index, 8);
  EXPECT_EQ(chooseGid(Link::kRoce, table, {.addressFamily = AF_INET6})->index, 7);
  EXPECT_EQ(chooseGid(Link::kRoce, table, {.addressRange = Subnet::parse("10.9.0.0/16")})->index, 11);
  EXPECT_EQ(chooseGid(Link::kRoce, std::span(table).first(4), {})->index, 7);
  EXPECT_EQ(chooseGid(Link::kRoce, table, {.gidIndex = 4})->index, 4);
  EXPECT_FALSE(chooseGid(Link::kRoce, table, {.gidIndex = 3}));
}

TEST(GidChoice, OnInfiniBandTakesTheRoutableGidIfItHasAFloatingLid) {
  EXPECT_EQ(chooseGid(Link::kInfiniBand, std::array{gid(0, "fe80::1", 0), gid(1, "fec0:0:7:1::1", 0)}, {})->index, 1);
  EXPECT_EQ(chooseGid(Link::kInfiniBand, std::array{gid(0, "fe80::1", 0), gid(1, "fec0:0:0:1::1", 0)}, {})->index, 0);
}

TEST(GidChoice, OnInfiniBandPassesOverASlotThatHoldsOnlyTheSubnetPrefix) {
  const std::array table{gid(0, "fd00:1:7:1::1", 0), gid(1, "fd00:1:7:1::", 0)};
  EXPECT_EQ(chooseGid(Link::kInfiniBand, table, {})->index, 0);
}

std::string selection(const std::vector<std::pair<const char*, const char*>>& present, const NcclSettings& nccl = {}) {
  std::vector<InterfaceAddress> all;
  all.reserve(present.size());
  for (const auto& one : present) all.push_back({one.first, *Subnet::parse(one.second)});
  std::string chosen;
  for (const auto& one : selectInterfaces(all, nccl))
    appendItem(chosen, one.interface + "=" + one.subnet.address.toString());
  return chosen;
}

TEST(InterfaceChoice, FollowsNcclAndPrefersRoutableAddresses) {
  const std::vector<std::pair<const char*, const char*>> host{
      {"lo", "127.0.0.1/8"},  {"docker0", "172.17.0.1/16"}, {"virbr0", "192.168.122.1/24"}, {"tun0", "fe80::1/64"},
      {"eth0", "fe80::2/64"}, {"eth0", "10.0.0.2/24"},      {"eth1", "10.0.1.2/24"},        {"eth1", "fd00::2/64"}};
  EXPECT_EQ(selection(host), "eth0=10.0.0.2, eth1=10.0.1.2");
  EXPECT_EQ(selection(host, {.socketInterfaces = "=eth0"}), "eth0=10.0.0.2");
  EXPECT_EQ(selection(host, {.socketFamily = AF_INET6}), "eth1=fd00::2");
  EXPECT_EQ(selection(host, {.rootAddress = Address::parse("10.0.1.77")}), "eth1=10.0.1.2");
  EXPECT_EQ(selection(host, {.socketInterfaces = "bond"}), "");
  EXPECT_EQ(selection({{"eth0", "10.0.0.2/24"}, {"ib0", "10.1.0.2/24"}}), "ib0=10.1.0.2");
  EXPECT_EQ(selection({{"lo", "127.0.0.1/8"}, {"veth1", "169.254.0.2/16"}}), "veth1=169.254.0.2");
}

TEST(Pci, NicsAreNearBehindOneRootPort) {
  const std::string root = "/sys/devices/pci0000:00/";
  const std::string nic = root + "0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0";
  EXPECT_TRUE(isNear(nic, root + "0000:00:01.0/0000:01:00.0/0000:02:04.0/0000:04:00.0"));
  EXPECT_FALSE(isNear(nic, root + "0000:00:02.0/0000:05:00.0"));
  EXPECT_FALSE(isNear(root + "0000:00:04.0", root + "0000:00:05.0"));
  EXPECT_FALSE(isNear(nic, ""));
  EXPECT_TRUE(isNear("", ""));
  EXPECT_EQ(cardPath(root + "0000:03:02.5", true), root + "0000:03:00.0");
  EXPECT_EQ(cardPath(root + "0000:03:02.5", false), root + "0000:03:02.0");
}

TEST(Cores, AreSharedByRanksAndBoundByAffinityAndQuota) {
  EXPECT_EQ((Cores{.machine = 16, .affinity = 16}.share(4)), 4);
  EXPECT_EQ((Cores{.machine = 128, .affinity = 6}.share(1)), 6);
  EXPECT_EQ((Cores{.machine = 128, .affinity = 6}.share(3)), 2);
  EXPECT_EQ((Cores{.machine = 128, .affinity = 128, .launchedTogether = 8}.share(1)), 16);
  EXPECT_EQ((Cores{.machine = 128, .affinity = 128, .quota = 12.5, .launchedTogether = 4}.share(1)), 3);

  const auto sysfs = std::filesystem::path(::testing::TempDir()) / text("braid-cores-{}", ::getpid());
  std::filesystem::create_directories(sysfs / "fs/cgroup");
  std::ofstream(sysfs / "fs/cgroup/cpu.max") << "250000 100000\n";
  const Cores cores = Cores::ofProcess(Environment(Environment::Variables{{"LOCAL_WORLD_SIZE", "8"}}), sysfs);
  std::filesystem::remove_all(sysfs);
  EXPECT_EQ(cores.quota, 2.5);
  EXPECT_EQ(cores.launchedTogether, 8);
}

TEST(Gid, OfAVisibleInterfaceBeatsThatOfAnotherNamespace) {
  std::array table{gid(3, "10.0.0.1", 2), gid(5, "10.0.0.7", 2)};
  EXPECT_EQ(chooseGid(Link::kRoce, table, {})->index, 3);
  table[1].visible = true;
  EXPECT_EQ(chooseGid(Link::kRoce, table, {})->index, 5);
}

TEST(PreferredNode, HoldsForItsLifeAndYieldsToAPolicyThatIsSet) {
  const auto policy = [] {
    int mode = -1;
    ::syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL);
    return mode;
  };
  if (policy() != MPOL_DEFAULT) GTEST_SKIP() << "needs a kernel with NUMA, and no policy";
  {
    const PreferredNode outer(0);
    EXPECT_EQ(policy(), MPOL_PREFERRED);
    std::optional<PreferredNode>(0).reset();
    EXPECT_EQ(policy(), MPOL_PREFERRED);
  }
  EXPECT_EQ(policy(), MPOL_DEFAULT);
  const PreferredNode unknown(-1);
  EXPECT_EQ(policy(), MPOL_DEFAULT);
}

}  // namespace
}  // namespace braid::test
