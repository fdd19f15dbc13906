#include "tuner/model.h"

#include <gtest/gtest.h>

#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

constexpr uint64_t kKiB = 1 << 10;
constexpr uint64_t kMiB = 1 << 20;
constexpr Method kRing{Algorithm::kRing, Protocol::kSimple};

Shape whole(int partitions, int width = 1) { return {Span::kWhole, partitions, partitions * width}; }
Shape inside(int ranks) { return {Span::kInside, 1, ranks}; }

Estimate ringEstimate(const Profile& profile, const Shape& shape, uint64_t bytes) {
  return Model::of(profile, shape, Op::kAllReduce, kRing).value().estimate(bytes);
}

TEST(Shape, FollowsNcclsDomains) {
  const auto shapeOf = [](Layout layout) { return Shape::of(layout, std::nullopt, 1); };
  EXPECT_EQ(shapeOf({1, 1, 1, 1}), inside(1));
  EXPECT_EQ(shapeOf({8, 1, 8, 8}), inside(8));
  EXPECT_EQ(shapeOf({72, 1, 72, 72}), inside(72));
  EXPECT_EQ(shapeOf({128, 16, 8, 8}), whole(16, 8));
  EXPECT_EQ(shapeOf({144, 2, 72, 72}), whole(2, 72));
  EXPECT_EQ(shapeOf({12, 2, 4, 8}), (Shape{Span::kParts, 2, 12}));
  EXPECT_EQ(shapeOf(Layout::even(13, 2)), (Shape{Span::kParts, 2, 13}));
}

TEST(Shape, OneRankForEachHostIsPartsOnlyWhereHostsHaveMore) {
  EXPECT_EQ(Shape::of({16, 16, 1, 1}, std::nullopt, 1), whole(16));
  EXPECT_EQ(Shape::of({16, 16, 1, 1}, std::nullopt, 8), (Shape{Span::kParts, 16, 16}));
}

TEST(Shape, TheSetSizeOverridesNcclsDomains) {
  EXPECT_EQ(Shape::of({144, 36, 4, 4}, 72, 8), whole(2, 72));
  EXPECT_EQ(Shape::of({72, 18, 4, 4}, 72, 8), inside(72));
  EXPECT_EQ(Shape::of({8, 1, 8, 8}, 4, 8), whole(2, 4));
  EXPECT_EQ(Shape::of({100, 25, 4, 4}, 72, 8), (Shape{Span::kParts, 2, 100}));
}

TEST(Model, ReproducesXlasWorkedExamples) {
  const Profile h100 = loadProfile("h100");
  const auto priceOf = [&](Op op) {
    return Model::of(h100, whole(2, 8), op, std::nullopt).value().estimate(64 * kMiB);
  };
  EXPECT_NEAR(priceOf(Op::kAllToAll).us, 1856, 0.5);
  EXPECT_NEAR(priceOf(Op::kAllReduce).us, 829, 0.5);
  EXPECT_EQ(ringEstimate(h100, whole(2, 8), 64 * kMiB).basis, Basis::kBorrowed);
  EXPECT_FALSE(Model::of(h100, inside(8), Op::kAllReduce, kRing));
}

TEST(Model, InsideAPartitionTheTablesAloneCount) {
  const Profile profile{.curves = {{.launchUs = 1e6}},
                        .tables = {{inside(4), Op::kAllReduce, kRing, {{kKiB, 10, 1}, {3 * kKiB, 30, 2}}},
                                   {inside(8), Op::kAllReduce, kRing, {{kKiB, 50}, {3 * kKiB, 70}}}}};
  EXPECT_DOUBLE_EQ(ringEstimate(profile, inside(4), 8).us, 10);
  EXPECT_DOUBLE_EQ(ringEstimate(profile, inside(4), 2 * kKiB).us, 20);
  EXPECT_EQ(ringEstimate(profile, inside(4), 2 * kKiB - 1).channels, 1);
  EXPECT_EQ(ringEstimate(profile, inside(4), 2 * kKiB + 1).channels, 2);
  EXPECT_EQ(ringEstimate(profile, inside(4), 3 * kKiB).basis, Basis::kMeasured);

  const Estimate larger = ringEstimate(profile, inside(4), 30 * kKiB);
  EXPECT_DOUBLE_EQ(larger.us, 300);
  EXPECT_EQ(larger.basis, Basis::kExtrapolated);
  EXPECT_EQ(larger.channels, 0);

  EXPECT_DOUBLE_EQ(ringEstimate(profile, inside(5), kKiB).us, 20);
  EXPECT_EQ(ringEstimate(profile, inside(5), kKiB).basis, Basis::kInterpolated);
  EXPECT_DOUBLE_EQ(ringEstimate(profile, inside(72), kKiB).us, 50);
  EXPECT_EQ(ringEstimate(profile, inside(72), kKiB).basis, Basis::kExtrapolated);
}

// A ring all-reduce on n partitions makes 2 (n - 1) round trips. The table took twice what the curve says.
Profile roundTripsOnly() {
  return {.curves = {{.op = Op::kAllReduce, .method = kRing, .roundTripUs = 10, .gigabytesPerSecond = 1e9}},
          .tables = {{whole(4), Op::kAllReduce, kRing, {{kKiB, 120, 2}}}}};
}

TEST(Model, TheCurveCarriesATableToOtherCountsOfPartitions) {
  const Estimate estimate = ringEstimate(roundTripsOnly(), whole(16), kKiB);
  EXPECT_NEAR(estimate.us, 600, 0.01);
  EXPECT_EQ(estimate.basis, Basis::kExtrapolated);
  EXPECT_EQ(estimate.channels, 0);
}

TEST(Model, NarrowerPartitionsAreNoEvidence) {
  Profile profile = roundTripsOnly();
  EXPECT_EQ(ringEstimate(profile, whole(4, 8), kKiB).basis, Basis::kBorrowed);
  profile.partitionSize = 8;
  EXPECT_EQ(ringEstimate(profile, whole(4, 8), kKiB).basis, Basis::kExtrapolated);
  EXPECT_NEAR(ringEstimate(profile, whole(4, 8), kKiB).us, 2 * 31 / 8.0 * 10, 0.01);
}

TEST(Model, TheMostSpecificCurveApplies) {
  const auto curve = [](std::optional<Span> span, std::optional<Op> op, double us) {
    return Curve{.span = span, .op = op, .launchUs = us, .gigabytesPerSecond = 1e9};
  };
  const Profile profile{
      .curves = {curve({}, {}, 1), curve(Span::kParts, Op::kAllToAll, 3), curve({}, Op::kAllToAll, 2)}};
  const auto priceOf = [&](Span span, Op op) {
    return Model::of(profile, {span, 2, 2}, op, {}).value().estimate(0).us;
  };
  EXPECT_EQ(priceOf(Span::kWhole, Op::kReduce), 1);
  EXPECT_EQ(priceOf(Span::kWhole, Op::kAllToAll), 2);
  EXPECT_EQ(priceOf(Span::kParts, Op::kAllToAll), 3);
}

}  // namespace
}  // namespace braid::tuner
