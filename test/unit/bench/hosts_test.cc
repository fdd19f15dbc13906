// The parts of `braid bench --hosts` that need no process: host lists, launchers, the spread and the plot.
#include "cli/bench/hosts.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "cli/bench/plot.h"
#include "cli/bench/remote_hosts.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

std::string placesOf(std::string_view list, int ranksEach = 1) {
  std::string places;
  for (const HostEntry& host : parseHosts(list, ranksEach)) {
    appendItem(places, text("{}={}+{}", host.name, host.firstRank, host.ranks), " ");
  }
  return places;
}

TEST(BenchHosts, ListsAreReadAsMpirunAndSlurmWriteThem) {
  EXPECT_EQ(placesOf("a:4,me@b,a,[fd00::1]:3,[::1]", 2), "a=0+6 me@b=6+2 fd00::1=8+3 ::1=11+2");
  EXPECT_EQ(placesOf("n[09-10,7]-ib:2,r[1-2]c[3]"), "n09-ib=0+2 n10-ib=2+2 n7-ib=4+2 r1c3=6+1 r2c3=7+1");
  EXPECT_EQ(placesOf("\xef\xbb\xbfx\r\ny:2\r\n\r\n"), "x=0+1 y=1+2");
}

TEST(BenchHosts, OpenMpisHostfilesAreRead) {
  EXPECT_EQ(
      placesOf("# two nodes, [old]\r\na slots=2\r\nb\tslots = 3 max_slots=8 # new\r\n#c\r\nd max-slots=4\r\ne", 5),
      "a=0+2 b=2+3 d=5+4 e=9+5");
  for (const char* bad : {"a slots", "a slots=", "a slots=0", "a slots=x", "a cores=2", "a slots=2 b"})
    EXPECT_THROW(parseHosts(text("ok,also,{}", bad), 1), Error) << bad;
}

TEST(BenchHosts, NothingThatAShellOrALauncherWouldReadIsAHost) {
  for (const char* bad : {"-oProxyCommand=x",
                          "me@-x",
                          "-l@x",
                          "a;b",
                          "$(a)",
                          "`a`",
                          "a b",
                          "a'",
                          "./file",
                          "+n0",
                          "@a",
                          "a@",
                          "a@b@c",
                          ":2",
                          "a:0",
                          "a:",
                          "a:b",
                          "::1",
                          "[::x]",
                          "n[",
                          "n[]",
                          "n[2-1]",
                          "n[1-x]",
                          "a\x1b",
                          "n[0-999999999]",
                          "a:4096"}) {
    EXPECT_THROW(parseHosts(text("ok,also,{}", bad), 1), Error) << bad;
  }
  for (const char* tooFew : {"", ",", "a"}) EXPECT_THROW(parseHosts(tooFew, 1), Error) << tooFew;
}

TEST(BenchLauncher, ChoosesWhatTheSchedulerWouldHaveUsUse) {
  const auto chosen = [](const Environment::Variables& environment, std::string_view installed) {
    const auto has = [&](const std::string& program) { return installed.find(program) != std::string_view::npos; };
    return HostLauncher("", "braid", environment, has).program();
  };
  EXPECT_EQ(chosen({}, "srun mpirun ssh"), "ssh");
  EXPECT_EQ(chosen({}, "srun mpirun"), "mpirun");
  EXPECT_EQ(chosen({{"SLURM_JOB_ID", "1"}}, "srun mpirun ssh"), "srun");
  EXPECT_EQ(chosen({{"SLURM_JOB_ID", "1"}}, "mpirun ssh"), "ssh");
  EXPECT_EQ(chosen({{"PBS_JOBID", "1"}}, "srun mpirun ssh"), "mpirun");
  EXPECT_THROW(chosen({}, ""), Error);
}

TEST(BenchLauncher, SshGetsTheUsersOptionsFirstAndTheHostAfterAllOptions) {
  const AgentConfig config{.hosts = {{"me@a"}}};
  const HostLauncher launcher("/bin/ssh -p 2222", "/my tools/o'braid", {}, [](const std::string&) { return true; });
  EXPECT_EQ(joined(launcher.command(config), "|"),
            "/bin/ssh|-p|2222|-T|-o|BatchMode=yes|--|me@a|exec '/my tools/o'\\''braid' bench --as-agent " +
                packConfig(config));
}

TEST(BenchAgentConfig, AnotherVersionsAreRefused) {
  std::string word = packConfig({.job = "j"});
  EXPECT_EQ(unpackConfig(word).job, "j");
  EXPECT_THROW(unpackConfig(word + "0"), Error);
  word[8] = '7';  // in the version's first letter
  EXPECT_THROW(unpackConfig(word), Error);
}

TEST(BenchSpread, PercentilesAreSomeRanksTime) {
  std::vector<RankTime> ranks(200);
  for (int rank = 0; rank < 200; ++rank) ranks[rank].receiving = 1 + rank * 7 % 200;
  EXPECT_EQ(Spread(ranks).seconds, (std::array<double, 5>{1, 100, 180, 198, 200}));
  EXPECT_EQ(Spread(ranks).slowestRank, 57);
}

// Every rank waits 9 for host c, whose ranks reach each other quickly.
TEST(BenchSpread, AHostThatSendsSlowlyStandsOutFromThoseThatWaitForIt) {
  const std::vector<std::string> hosts{"a", "b", "c", "c", "c", "d", "e"};
  std::vector transfers(hosts.size(), std::vector<double>(hosts.size()));
  for (size_t to = 0; to < hosts.size(); ++to) {
    for (size_t from = 0; from < hosts.size(); ++from) {
      transfers[to][from] = to == from ? 0 : hosts[to] == hosts[from] ? 0.1 : hosts[from] == "c" ? 9 : 1;
    }
  }
  std::vector<double> times;
  for (const RankTime& time : timeRanks(transfers, hosts)) times.push_back(time.slower());
  EXPECT_EQ(times, (std::vector<double>{1, 1, 9, 9, 9, 1, 1}));
  EXPECT_EQ(Spread(timeRanks({{0, 5}, {1, 0}}, {"a", "b"})).slowestRank, 1);
}

TEST(BenchPlot, ShowsTheSlowestHostsOfALargeClusterWithTheirNamesAsText) {
  BenchReport report{.ranks = 40, .results = {{.peerBytes = 0, .seconds = 1}}};
  EXPECT_EQ(plotReport(report), "");
  SizeResult& result = report.results.emplace_back(SizeResult{.peerBytes = 1024, .seconds = 1});
  for (int rank = 0; rank < report.ranks; ++rank) {
    report.rankInfos.push_back({.host = text("<n{}>\xff\xef\xbf\xbf", rank)});
    result.rankTimes.push_back({rank == 39 ? 3.0 : 1.0});
  }
  const std::string svg = plotReport(report);
  for (const char* part :
       {">&#60;n39&#62;\ufffd\\xef\\xbf\\xbf<", ">3.0<", "the 24 slowest of 40", "3.00 times the median"}) {
    EXPECT_NE(svg.find(part), std::string::npos) << part;
  }
  for (const char* part : {"<n", "n38", "nan", "inf"}) EXPECT_EQ(svg.find(part), std::string::npos) << part;
}

}  // namespace
}  // namespace braid::bench
