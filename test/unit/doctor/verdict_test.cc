// From links and facts to findings, on made-up clusters.
#include <gmock/gmock.h>

#include "cli/doctor/comparison.h"
#include "cli/doctor/diagnosis.h"
#include "cli/doctor/link_survey.h"
#include "cli/doctor/report.h"
#include "common/text.h"

namespace braid::doctor {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// Hosts h0 and on, with the rails r0 to r2.
std::vector<std::optional<RankFacts>> hostsOfThreeRails(int count) {
  std::vector<std::optional<RankFacts>> ranks;
  for (int host = 0; host < count; ++host) {
    RankFacts facts{.host = text("h{}", host), .network = {.known = true}};
    for (int rail = 0; rail < 3; ++rail) {
      facts.network.rails.push_back({.name = text("r{}", rail),
                                     .kind = "tcp",
                                     .address = text("10.0.{}.{}", rail, host + 1),
                                     .prefix = 120,
                                     .speedMbps = 100'000});
    }
    ranks.emplace_back(facts);
  }
  return ranks;
}

std::vector<std::string> inShort(const Findings& findings) {
  std::vector<std::string> lines;
  for (const Finding& finding : findings.all) {
    std::string& line = lines.emplace_back(finding.code);
    for (const Location& location : finding.locations) line += text(" {}/{}", location.host, location.part);
  }
  return lines;
}

class Survey : public testing::Test {
 protected:
  // Gbit/s from one place to another, such as "h0/r1". 0 is dead.
  using Fabric = std::function<double(const std::string& from, const std::string& to)>;

  std::vector<std::string> diagnose(int hosts, const Fabric& fabric) {
    ClusterModel cluster(hostsOfThreeRails(hosts));
    const auto check = [&](const std::vector<size_t>& links, std::chrono::milliseconds /*duration*/) {
      for (const size_t index : links) measure(cluster, cluster.links[index], fabric);
    };
    surveyLinks(cluster, options_, check, findings_);
    diagnoseLinks(cluster, findings_);
    return inShort(findings_);
  }

  static Fabric withRailAt(const std::string& location, double rate) {
    return
        [=](const std::string& from, const std::string& to) { return from == location || to == location ? rate : 90; };
  }

  DoctorOptions options_;
  Findings findings_;
  int checks_ = 0;
  int deadChecks_ = 0;

 private:
  void measure(const ClusterModel& cluster, RailLink& link, const Fabric& fabric) {
    std::array<std::string, 2> ends;
    for (const int end : {0, 1}) {
      const Location location = cluster.locationOf(link.ends[end]);
      ends[end] = text("{}/{}", location.host, location.part);
    }
    link.rates = {fabric(ends[0], ends[1]) * 1e9, fabric(ends[1], ends[0]) * 1e9};
    if (link.state != RailLink::kWorks) link.firstRate = std::max(link.rates[0], link.rates[1]);
    link.state = link.slowerRate() > 0 ? RailLink::kWorks : RailLink::kDead;
    ++checks_;
    deadChecks_ += link.state == RailLink::kDead;
  }
};

TEST(Rounds, BringEveryPairTogetherOnceAndNoHostTwiceAtATime) {
  for (size_t hosts = 0; hosts < 12; ++hosts) {
    std::set<std::array<size_t, 2>> pairs;
    for (size_t round = 0; round < roundsFor(hosts); ++round) {
      std::set<size_t> busy;
      for (const auto& pair : pairsOfRound(round, hosts))
        EXPECT_TRUE(pairs.insert(pair).second && busy.insert(pair[0]).second && busy.insert(pair[1]).second);
    }
    EXPECT_EQ(pairs.size(), hosts * (hosts - 1) / 2);
  }
}

TEST_F(Survey, OfASoundClusterChecksEachLinkOnceAndFindsNothing) {
  EXPECT_THAT(diagnose(7, withRailAt("h3/r1", 85)), IsEmpty());
  EXPECT_EQ(checks_, 3 * 7 * 6 / 2);
}

TEST_F(Survey, NamesAPortAtTwoThirdsOfItsLike) {
  EXPECT_THAT(diagnose(7, withRailAt("h3/r1", 60)), ElementsAre("rail-slow h3/r1"));
}

TEST_F(Survey, NamesADeadRailOnceAndSoonStopsWaitingForIt) {
  EXPECT_THAT(diagnose(32, withRailAt("h5/r1", 0)), ElementsAre("rail-dead h5/r1"));
  EXPECT_LT(deadChecks_, 10);
}

TEST_F(Survey, NamesASlowRailOfThreeHostsThoughItSpoilsMostOfItsLinks) {
  EXPECT_THAT(diagnose(3, withRailAt("h1/r2", 20)), ElementsAre("rail-slow h1/r2"));
  EXPECT_THAT(findings_.all.at(0).what, HasSubstr("20 Gbit/s, where 90 Gbit/s is expected"));
}

TEST_F(Survey, SaysInWhichDirectionARailIsSlow) {
  diagnose(4, [](const std::string& from, const std::string& /*to*/) { return from == "h2/r0" ? 10 : 90; });
  EXPECT_THAT(findings_.all.at(0).what, HasSubstr("slow when sending"));
}

TEST_F(Survey, TellsOneBadLinkAndAWholeBadRailFromABadPort) {
  const auto fabric = [](const std::string& from, const std::string& to) {
    return from == "h0/r0" && to == "h2/r0" ? 0 : from.ends_with("r2") ? 9 : 90;
  };
  EXPECT_THAT(diagnose(4, fabric), ElementsAre("link-dead h0/r0 h2/r0", "rail-slow h0/r2 h1/r2 h2/r2 h3/r2"));
}

TEST_F(Survey, ForgivesALinkThatWasBadOnlyOnce) {
  const auto fabric = [&](const std::string& /*from*/, const std::string& /*to*/) {
    return checks_ == 2 ? 0 : checks_ == 7 ? 5 : 90;
  };
  EXPECT_THAT(diagnose(4, fabric), IsEmpty());
}

TEST_F(Survey, ThatRunsOutOfTimeSaysSo) {
  options_.budget = {};
  EXPECT_THAT(diagnose(4, withRailAt("", 0)), ElementsAre("links-unchecked"));
}

TEST(Comparison, NamesTheMinorityAndOverlooksWhatMayDiffer) {
  auto ranks = hostsOfThreeRails(3);
  for (auto& rank : ranks) {
    rank->software.pluginVersion = rank->host == "h0" ? "0.2.0" : "0.1.0";
    rank->network.tunerDigest = rank->host == "h1" ? "abc" : "none";
    rank->network.settings = {{"NCCL_IB_HCA", rank->host}};
  }
  ranks[2]->network.settings.push_back({"NCCL_ALGO", "Tree\x1b[2J"});
  ranks[2]->network.rails.erase(ranks[2]->network.rails.begin());
  const ClusterModel cluster(ranks);
  Findings findings;
  compareHosts(cluster, findings);
  EXPECT_THAT(inShort(findings), UnorderedElementsAre("version-differs h0/", "profile-differs h1/",
                                                      "setting-differs h2/", "rail-missing h2/"));
  EXPECT_THAT(textReport(cluster, findings), HasSubstr(R"(NCCL_ALGO is unset on h0, h1; 'Tree\x1b[2J' on h2)"));
}

}  // namespace
}  // namespace braid::doctor
