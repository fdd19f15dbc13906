// The measuring and fitting of `braid tune`, on a made-up cluster whose true times are known.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "cli/measure/sampling.h"
#include "cli/tune/check.h"
#include "cli/tune/fit.h"
#include "cli/tune/survey.h"
#include "tuner/curve.h"

namespace braid::tune {
namespace {

using namespace measure;
using namespace tuner;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr Method kRingLl{Algorithm::kRing, Protocol::kLl};
constexpr Method kRingSimple{Algorithm::kRing, Protocol::kSimple};
constexpr Method kTreeSimple{Algorithm::kTree, Protocol::kSimple};
const std::map<std::optional<Method>, Curve> kTruth{
    {kRingLl, {.launchUs = 10, .roundTripUs = 8, .gigabytesPerSecond = 0.5}},
    {kRingSimple, {.launchUs = 20, .roundTripUs = 30, .gigabytesPerSecond = 4}},
    {kTreeSimple, {.launchUs = 15, .roundTripUs = 25, .gigabytesPerSecond = 3}},
    {std::nullopt, {.launchUs = 15, .roundTripUs = 20, .gigabytesPerSecond = 4}}};

class MadeUpCluster : public TimingTestbed {
 public:
  MadeUpCluster(int hosts, int width, double noise) : hosts_(hosts), width_(width), noise_(-noise, noise) {}

  int ranks() const override { return hosts_ * width_; }

  int restart(const Variables& variables) override {
    tried.push_back(variables);
    return 23007;
  }

  Layout join(std::span<const int> members) override {
    std::set<int> hosts;
    for (const int member : members) hosts.insert(member / width_);
    const Layout layout = Layout::even(static_cast<int>(members.size()), static_cast<int>(hosts.size()));
    shape_ = Shape::of(layout, std::nullopt, width_);
    return layout;
  }

  // Its NCCL holds on to LL for too long.
  Offer offer(Op op, uint64_t bytes) override {
    Offer offer;
    offer.us[kRingLl.index()] = bytes <= 1 << 20 ? 1 : 3;
    offer.us[kRingSimple.index()] = 2;
    if (op == Op::kAllReduce) offer.us[kTreeSimple.index()] = 4;
    offer.rank();
    return offer;
  }

  // The tree is faster on 4 channels, and all-to-all with chunks of 256 KiB.
  double time(const TimedTrial& trial) override {
    const auto method = trial.choice ? std::optional(trial.choice->method) : std::nullopt;
    const Curve& curve = kTruth.at(method);
    double us = microseconds(curve, Work::of(trial.op, method, shape_, trial.bytes, curve.chunkBytes));
    if (treeLikesChannels && method == kTreeSimple && trial.choice->channels != 0) {
      us *= 0.8 + 0.1 * std::abs(std::log2(trial.choice->channels / 4.0));
    }
    if (!tried.empty() && std::ranges::count(tried.back(), Variables::value_type(kChunk, "262144")) != 0) us *= 0.9;
    if (!trial.schedule.empty()) us /= 2;
    return us * (1 + noise_(random_));
  }

  LibrarySchedules librarySchedules() override {
    return {shape_.partitions > 1 ? schedules : std::vector<std::string>()};
  }

  static constexpr const char* kChunk = "NCCL_P2P_NET_CHUNKSIZE";
  bool treeLikesChannels = false;
  std::vector<std::string> schedules;  // which take half of NCCL's time
  std::vector<Variables> tried;

 private:
  int hosts_;
  int width_;
  Shape shape_{};
  std::mt19937 random_{1};
  std::uniform_real_distribution<double> noise_;
};

const ProgressLog kQuiet = [](const std::string&) {};

Tuning calibrate(TimingTestbed& testbed) {
  Tuning tuning{.profile = survey(testbed, std::nullopt, {}, kQuiet)};
  tuning.profile.curves = fitCurves(tuning.profile.tables);
  return tuning;
}

TEST(Survey, GivesEachScheduleATableThatLeavesNcclsCurveAlone) {
  const auto profileWith = [](const std::vector<std::string>& schedules) {
    MadeUpCluster cluster(2, 4, 0);
    cluster.schedules = schedules;
    TuneOptions options;
    options.ops = {Op::kAllToAll};
    return survey(cluster, 4, options, [](const std::string&) {});
  };
  const Profile profile = profileWith({"two-level"});
  ASSERT_EQ(std::ranges::count(profile.tables, "two-level", &Table::schedule), 1);
  EXPECT_EQ(profile.tables[1].schedule, "two-level");
  EXPECT_DOUBLE_EQ(2 * profile.tables[1].points.back().us, profile.tables[0].points.back().us);
  EXPECT_EQ(fitCurves(profile.tables), fitCurves(profileWith({}).tables));
}

TEST(Calibration, PlansEachClassOfCommunicator) {
  EXPECT_THAT(planCommunicators({6, 3, 2, 2}, std::nullopt),
              ElementsAre(ElementsAre(0, 1, 2, 3, 4, 5), ElementsAre(0, 1, 2, 3), ElementsAre(0, 2, 4),
                          ElementsAre(0, 2), ElementsAre(0, 1)));
  EXPECT_THAT(planCommunicators({4, 1, 4, 4}, std::nullopt), ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(0, 1)));
  EXPECT_THAT(planCommunicators({4, 4, 1, 1}, 2), ElementsAre(ElementsAre(0, 1, 2, 3), ElementsAre(0, 1)));
  EXPECT_THAT(planCommunicators({3, 2, 1, 2}, std::nullopt), ElementsAre(ElementsAre(0, 1, 2)));
}

TEST(Calibration, TheFitRecoversTheConstants) {
  MadeUpCluster cluster(8, 4, 0);
  const std::vector<Curve> curves = calibrate(cluster).profile.curves;
  ASSERT_EQ(curves.size(), 2 * 12U);  // whole and parts
  for (const Curve& curve : curves) {
    SCOPED_TRACE(std::string(nameOf(curve.op.value())) + " " + (curve.method ? nameOf(*curve.method) : ""));
    const Curve& truth = kTruth.at(curve.method);
    EXPECT_NEAR(curve.launchUs, truth.launchUs, 0.5);
    EXPECT_NEAR(curve.roundTripUs, truth.roundTripUs, 0.5);
    EXPECT_NEAR(curve.gigabytesPerSecond, truth.gigabytesPerSecond, 0.01);
  }
}

TEST(Calibration, NoConstantIsNegativeWhenTimesFallWithSize) {
  const Table table{{Span::kWhole, 2, 2}, Op::kAllReduce, kRingLl, {{1024, 30}, {2048, 20}}};
  const Curve curve = fitCurves({&table, 1}).at(0);
  EXPECT_GE(std::min({curve.launchUs, curve.roundTripUs, curve.chunkUs}), 0);
  EXPECT_NEAR(microseconds(curve, Work::of(table.op, kRingLl, table.shape, 2048, curve.chunkBytes)), 25, 5);
}

TEST(Calibration, FindsChannelsThatPayAndNoOthers) {
  MadeUpCluster cluster(2, 1, 0.01);
  cluster.treeLikesChannels = true;
  for (const Table& table : calibrate(cluster).profile.tables) {
    const Point& point = table.points.at(10);
    EXPECT_EQ(point.channels, table.method == kTreeSimple ? 4 : 0) << nameOf(table.op);
  }
}

TEST(Calibration, AProfileHoldsAtRanksAndSizesThatItNeverSaw) {
  MadeUpCluster calibrated(8, 1, 0.05);
  const Tuning tuning = calibrate(calibrated);
  for (const int hosts : {6, 24}) {
    MadeUpCluster other(hosts, 1, 0.01);
    TuneOptions options{.ops = {Op::kAllReduce, Op::kAllGather}};
    options.minBytes = 1536;
    const ProfileCheck result = check(other, tuning, options, kQuiet);
    ASSERT_EQ(result.comparisons.size(), 32U);
    std::vector<double> tuned;
    std::vector<double> nccl;
    for (const ChoiceComparison& comparison : result.comparisons) {
      EXPECT_FALSE(comparison.slower()) << comparison.bytes;
      tuned.push_back(comparison.tuned.us / comparison.best.us);
      nccl.push_back(comparison.nccl.us / comparison.best.us);
    }
    EXPECT_LT(geometricMean(tuned), 1.02);
    EXPECT_GT(geometricMean(nccl), 1.15);
    EXPECT_LT(median(result.modelErrors), 0.05);
  }
}

TEST(Calibration, TheCheckNamesAHarmfulChoice) {
  MadeUpCluster cluster(4, 1, 0.01);
  const Tuning tuning{.rules = {{Op::kAllGather, 8 << 20, 8 << 20, {kRingLl}}}};
  std::vector<uint64_t> slower;
  for (const ChoiceComparison& comparison : check(cluster, tuning, {.ops = {Op::kAllGather}}, kQuiet).comparisons) {
    if (comparison.slower()) slower.push_back(comparison.bytes);
  }
  EXPECT_THAT(slower, ElementsAre(8 << 20));
}

TEST(Calibration, FindsTheVariablesThatPayAndLeavesTheUsersAlone) {
  MadeUpCluster cluster(4, 1, 0.02);
  EXPECT_THAT(findVariables(cluster, Environment({}), {}, kQuiet), ElementsAre(Pair(cluster.kChunk, "262144")));
  EXPECT_THAT(findVariables(cluster, Environment(Environment::Variables{{cluster.kChunk, "65536"}}), {}, kQuiet),
              IsEmpty());

  MadeUpCluster oneHost(1, 4, 0);
  EXPECT_THAT(findVariables(oneHost, Environment({}), {}, kQuiet), IsEmpty());
  EXPECT_EQ(oneHost.tried.size(), 1U);
}

}  // namespace
}  // namespace braid::tune
