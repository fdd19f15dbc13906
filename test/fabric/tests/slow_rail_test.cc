// A job names a port that is slow and never a sound one, whichever way NCCL's algorithm leads its traffic.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "common/text.h"
#include "job.h"
#include "seeded.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

enum class Traffic { kRing, kTree, kBalancedTree, kAllToAll, kSkewed };
constexpr std::array kTrafficNames{"Ring", "Tree", "BalancedTree", "AllToAll", "Skewed"};

// NCCL's balanced tree gives a host's second child to a second rank there, so neither sees all of the port's traffic.
void giveSecondChildrenToSecondRanks(std::vector<Stream>& streams, int hosts) {
  std::set<std::pair<int, int>> withAChild;
  for (size_t index = 0; index < streams.size(); index += 2) {
    Stream& up = streams[index];
    Stream& down = streams[index + 1];
    if (withAChild.emplace(up.channel, up.to).second) continue;
    down.from = up.to += hosts;
    down.after = {down.to};
  }
  for (Stream& stream : streams) {
    for (int& input : stream.after) {
      const auto feeds = [&](const Stream& one) {
        return one.channel == stream.channel && one.from == input + hosts && one.to == stream.from;
      };
      input += std::ranges::any_of(streams, feeds) ? hosts : 0;
    }
  }
}

struct Case {
  std::string name() const {
    return text("{}Of{}KiBOn{}HostsAt{}", kTrafficNames[static_cast<size_t>(traffic)], bytes >> 10, hosts, percent);
  }

  Workload workload() const {
    Workload made{.channels = channels, .gpu = gpu};
    if (traffic < Traffic::kAllToAll) {
      setAllReduce(made, traffic == Traffic::kRing ? Algorithm::kRing : Algorithm::kTree, protocol, hosts, 1, bytes);
      if (traffic == Traffic::kBalancedTree) giveSecondChildrenToSecondRanks(made.collective, hosts);
      return made;
    }
    made.transfers = allToAll(hosts, 1, bytes);
    for (Transfer& one : made.transfers) one.bytes >>= traffic == Traffic::kSkewed ? one.to : 0;
    return made;
  }

  Placement placement() const {
    Placement made;
    for (int rank = 0; rank < (traffic == Traffic::kBalancedTree ? 2 : 1) * hosts; ++rank)
      made.seats.push_back({rank % hosts});
    return made;
  }

  Traffic traffic;
  size_t bytes;  // of an all-reduce, or for each peer
  int hosts;
  int percent;  // of its rate that the slow port has left
  int slowHost = 1;
  int channels = 2;
  Protocol protocol = Protocol::kSimple;
  Gpu gpu;
};

// Each host has one NIC, and so nothing else to warn of.
class EndlessJob {
 public:
  explicit EndlessJob(const Case& wanted)
      : slowHost_(wanted.slowHost),
        cluster_({.hosts = wanted.hosts, .bitsPerSecond = kBitsPerSecond, .train = 16}, wanted.placement(),
                 braidSide({}, /*verbose=*/false), 200us),
        job_(cluster_, wanted.workload()) {}

  // Returns how many warnings the slow host has given so far.
  uint64_t run(Nanoseconds time, int percent) {
    cluster_.network().setRate(sim::NicId{slowHost_}, kBitsPerSecond * percent / 100);
    for (const Nanoseconds end = cluster_.now() + time; cluster_.now() < end;) job_.run(1);
    uint64_t warnings = 0;
    for (int rank = 0; rank < cluster_.size(); ++rank)
      warnings += cluster_.seat(rank).host == slowHost_ ? cluster_.plugin(rank).warnings : 0;
    EXPECT_EQ(cluster_.tally().warnings, warnings) << "a sound host is blamed";
    return warnings;
  }

 private:
  static constexpr double kBitsPerSecond = 1e9;

  const int slowHost_;
  Cluster cluster_;
  Job job_;
};

class SlowRail : public testing::TestWithParam<Case> {};

TEST_P(SlowRail, IsNamedOnceAndThenCleared) {
  EndlessJob job(GetParam());
  EXPECT_EQ(job.run(13s, 100), 0U);
  EXPECT_EQ(job.run(22s, GetParam().percent), 1U);
  EXPECT_EQ(job.run(8s, 100), 2U);
}

INSTANTIATE_TEST_SUITE_P(Jobs, SlowRail,
                         testing::Values(Case{Traffic::kRing, 25 << 20, 3, 40}, Case{Traffic::kRing, 25 << 20, 5, 20},
                                         Case{Traffic::kAllToAll, 8 << 20, 4, 60},
                                         Case{Traffic::kAllToAll, 256 << 10, 4, 20}),
                         [](const auto& one) { return one.param.name(); });

TEST(SoundRails, OfATreesLeavesAreNotSlowForSharingAParent) {
  EXPECT_EQ(EndlessJob({Traffic::kTree, 25 << 20, 4}).run(20s, 100), 0U);
}

Case drawCase(uint64_t seed) {
  Random random(seed);
  Case drawn{.traffic = static_cast<Traffic>(random.below(kTrafficNames.size())),
             .bytes = size_t{256 << 10} << random.below(9),
             .hosts = static_cast<int>(random.between(3, 9)),
             .percent = random.oneIn(2) ? 20 : 60,
             .channels = 1 << random.below(3),
             .protocol = static_cast<Protocol>(random.below(3))};
  drawn.slowHost = static_cast<int>(random.below(drawn.hosts));
  if (drawn.traffic >= Traffic::kAllToAll) drawn.bytes /= 8;
  if (random.oneIn(3)) drawn.gpu = {50e6 * static_cast<double>(random.between(1, 5)), 20us};
  return drawn;
}

// Some of these jobs are not bound by the network, so a slow port may go unnamed.
TEST(RandomSlowRails, GetNoSoundPortBlamed) {
  const uint64_t first = numberFrom("FABRIC_FIRST_SEED", 1);
  for (uint64_t seed = first; seed < first + seedsFrom("FABRIC_SEEDS", FABRIC_SEEDS / 6); ++seed) {
    const Case drawn = drawCase(seed);
    SCOPED_TRACE(text("{}; repeat with FABRIC_SEEDS=1 FABRIC_FIRST_SEED={}", drawn.name(), seed));
    EndlessJob job(drawn);
    EXPECT_EQ(job.run(13s, 100), 0U);
    const uint64_t warnings = job.run(22s, drawn.percent);
    EXPECT_LE(warnings, drawn.placement().seats.size() / drawn.hosts) << "a rank has changed its mind";
    std::fputs(text("{}: {}\n", drawn.name(), warnings != 0 ? "named" : "missed").c_str(), stderr);
  }
}

}  // namespace
}  // namespace braid::fabric
