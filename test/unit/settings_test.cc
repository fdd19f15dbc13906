#include "common/settings.h"

#include "common/nccl_settings.h"
#include "expect_error.h"

namespace braid::test {
namespace {

Settings settingsOf(const Environment::Variables& variables) {
  KeptLog kept;
  return Settings::read(Environment(variables), kept.log);
}

std::string settingError(const std::string& name, const std::string& value) {
  return errorOf([&] { settingsOf({{name, value}}); });
}

TEST(Settings, TakeValuesAsPeopleTypeThem) {
  const Settings settings = settingsOf({{"BRAID_TRANSPORT", " TCP\r"},
                                        {"BRAID_SLICING", "False"},
                                        {"BRAID_LANES", "Auto"},
                                        {"BRAID_TCP_WORKERS", "0"},
                                        {"BRAID_BATCH", ""}});
  EXPECT_EQ(settings.transport, TransportChoice::kTcp);
  EXPECT_FALSE(settings.slicing);
  EXPECT_EQ(settings.lanes, std::nullopt);
  EXPECT_EQ(settings.tcpWorkers, 0);
  EXPECT_EQ(settings.batch, Settings().batch);
}

TEST(Settings, GroupsAdaptOrHaveAWidthOrAreOff) {
  const auto groups = [](const char* value) {
    const Groups read = settingsOf({{"BRAID_GROUPS", value}}).groups;
    return read.on ? read.width.value_or(-1) : 0;
  };
  EXPECT_THAT((std::vector{groups("Auto"), groups("on"), groups("1"), groups("12"), groups("0"), groups("OFF")}),
              ElementsAre(-1, -1, 1, 12, 0, 0));
}

TEST(Settings, BorrowingIsAutomaticUnlessSet) {
  EXPECT_EQ(settingsOf({}).borrowing, Borrowing::kAuto);
  EXPECT_EQ(settingsOf({{"BRAID_BORROW", "auto"}}).borrowing, Borrowing::kAuto);
  EXPECT_EQ(settingsOf({{"BRAID_BORROW", "off"}}).borrowing, Borrowing::kOff);
}

TEST(Settings, ABadValueGivesItsNameAndWhatIsAllowed) {
  EXPECT_THAT(settingError("BRAID_TRANSPORT", "rdma"),
              AllOf(HasSubstr("BRAID_TRANSPORT='rdma'"), HasSubstr("auto, verbs, tcp")));
  EXPECT_THAT(settingError("BRAID_BATCH", "33"), HasSubstr("from 1 to 32"));
  EXPECT_THAT(settingError("BRAID_BATCH", "auto"), HasSubstr("from 1 to 32"));
  EXPECT_THAT(settingError("BRAID_LANES", "2x"), HasSubstr("auto or a whole number"));
  EXPECT_THAT(settingError("BRAID_GPUDIRECT", "2"), HasSubstr("on or off"));
}

TEST(Settings, AnUnknownNameIsWarnedOfAndStaysOnItsLine) {
  KeptLog kept;
  Settings::read(Environment({{"BRAID_LANE\n%s", "2"}, {"OTHER", "1"}}), kept.log);
  EXPECT_THAT(kept.lines, ElementsAre(AllOf(HasSubstr("BRAID_LANE\\x0a%s is unknown"), HasSubstr("BRAID_LANES"))));
}

TEST(NamedRoutes, NameDevicesPortsGidsAndAddresses) {
  const auto routes =
      settingsOf({{"BRAID_ROUTES",
                   "mlx5_0:2 gid=3 weight=2.5 lanes=4,\r\n fd00::1\tWeight=1; eth0 address=10.0.0.1 weight=0,"}})
          .routes;
  ASSERT_EQ(routes.size(), 3);
  EXPECT_EQ(routes[0].device, "mlx5_0");
  EXPECT_EQ(routes[0].port, 2);
  EXPECT_EQ(routes[0].gidIndex, 3);
  EXPECT_EQ(routes[0].weight, 2.5);
  EXPECT_EQ(routes[0].lanes, 4);
  EXPECT_EQ(routes[1].address, Address::parse("fd00::1"));
  EXPECT_EQ(routes[2].address, Address::parse("10.0.0.1"));
  EXPECT_EQ(routes[2].weight, 0);
}

TEST(NamedRoutes, MistakesAreExplained) {
  const auto mistake = [](const char* value) { return settingError("BRAID_ROUTES", value); };
  EXPECT_THAT(mistake("eth0 eth1"), HasSubstr("put commas between routes"));
  EXPECT_THAT(mistake("eth0,weight=2"), HasSubstr("a comma starts a new route"));
  EXPECT_THAT(mistake("eth0 weight=2, eth1"), HasSubstr("give one to all"));
  EXPECT_THAT(mistake("eth0 weight=0"), HasSubstr("every weight is 0"));
  EXPECT_THAT(mistake("eth0 weight=nan"), HasSubstr("weight is 'nan'"));
  EXPECT_THAT(mistake("eth0 weight="), HasSubstr("weight is ''"));
  EXPECT_THAT(mistake("mlx5_0:0"), HasSubstr("the port is '0'"));
  EXPECT_THAT(mistake("eth0 lanes=9"), HasSubstr("from 1 to 8"));
}

TEST(NcclSettings, ReadNumbersAsNcclDoesAndWarnOfTheRest) {
  KeptLog kept;
  const auto nccl = NcclSettings::read(Environment({{"NCCL_IB_TC", "0x68"},
                                                    {"NCCL_IB_SL", "high"},
                                                    {"NCCL_IB_ADDR_RANGE", "10.1.0.0/16"},
                                                    {"NCCL_COMM_ID", "[fd00::9%eth0]:1234"}}),
                                       kept.log);
  EXPECT_EQ(nccl.trafficClass, 104);
  EXPECT_EQ(nccl.serviceLevel, -1);
  EXPECT_TRUE(nccl.addressRange->contains(*Address::parse("10.1.200.3")));
  EXPECT_FALSE(nccl.addressRange->contains(*Address::parse("10.2.0.3")));
  EXPECT_EQ(nccl.rootAddress, Address::parse("fd00::9"));
  EXPECT_THAT(kept.lines, ElementsAre(HasSubstr("NCCL_IB_SL='high' is ignored")));
}

}  // namespace
}  // namespace braid::test
