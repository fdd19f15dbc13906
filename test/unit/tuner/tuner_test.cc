#include "tuner/tuner.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>

#include "common/fingerprint.h"
#include "common/text.h"

namespace {
thread_local size_t allocations = 0;
}

// Not inlined, or GCC takes the pairing with malloc and free for a mismatch.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace braid::tuner {
namespace {

constexpr Method kRingLl{Algorithm::kRing, Protocol::kLl};
constexpr Method kRingSimple{Algorithm::kRing, Protocol::kSimple};
constexpr Method kTreeSimple{Algorithm::kTree, Protocol::kSimple};
constexpr Method kNvls{Algorithm::kNvls, Protocol::kSimple};
constexpr Layout kEight{8, 8, 1, 1};
constexpr Call kCall{Op::kAllReduce, 64 << 10};

// NCCL likes them in this order.
Offer offerOf(std::initializer_list<Method> methods) {
  Offer offer;
  float us = 10;
  for (const Method method : methods) offer.us[method.index()] = us++;
  offer.rank();
  return offer;
}

Tuning measuredOnEight(std::initializer_list<std::pair<Method, Point>> times) {
  Tuning tuning;
  for (const auto& [method, point] : times) {
    tuning.profile.tables.push_back({{Span::kWhole, 8, 8}, Op::kAllReduce, method, {point}});
  }
  return tuning;
}

Tuning treeAgainst(double ringUs) {
  return measuredOnEight({{kTreeSimple, {kCall.bytes, 400}}, {kRingLl, {kCall.bytes, ringUs}}});
}

TEST(Tuner, WithNothingToGoByNcclsChoiceStands) {
  EXPECT_FALSE(Tuner({}, kEight).choose(kCall, offerOf({kRingLl, kTreeSimple})));
}

TEST(Tuner, TheFastestMethodOnOfferWinsWithItsChannels) {
  const Tuner tuner(
      measuredOnEight(
          {{kRingLl, {kCall.bytes, 829}}, {kRingSimple, {kCall.bytes, 600, 2}}, {kTreeSimple, {kCall.bytes, 412, 1}}}),
      kEight);
  EXPECT_EQ(tuner.choose(kCall, offerOf({kRingLl, kRingSimple, kTreeSimple})), (Choice{kTreeSimple, 1}));
  EXPECT_EQ(tuner.choose(kCall, offerOf({kRingLl, kRingSimple})), (Choice{kRingSimple, 2}));
  EXPECT_EQ(tuner.choose(kCall, offerOf({kRingSimple, kRingLl})), (Choice{kRingSimple, 2}));
  EXPECT_FALSE(tuner.choose(kCall, offerOf({kRingLl})));
  EXPECT_FALSE(tuner.choose({Op::kAllGather, kCall.bytes}, offerOf({kRingLl, kRingSimple})));
}

TEST(Tuner, TheMarginGrowsWithTheDistanceFromTheMeasurements) {
  const Offer offer = offerOf({kRingLl, kTreeSimple});
  EXPECT_FALSE(Tuner(treeAgainst(408), kEight).choose(kCall, offer));
  EXPECT_TRUE(Tuner(treeAgainst(440), kEight).choose(kCall, offer));
  EXPECT_FALSE(Tuner(treeAgainst(440), {64, 64, 1, 1}).choose(kCall, offer));
  EXPECT_TRUE(Tuner(treeAgainst(520), {64, 64, 1, 1}).choose(kCall, offer));
}

TEST(Tuner, WhatWasNotMeasuredIsLeftToNccl) {
  const Tuner tuner(treeAgainst(829), kEight);
  EXPECT_FALSE(tuner.choose(kCall, offerOf({kNvls, kRingLl, kTreeSimple})));
  EXPECT_TRUE(tuner.choose({kCall.op, kCall.bytes / 2}, offerOf({kRingLl, kTreeSimple})));
  EXPECT_FALSE(tuner.choose({kCall.op, kCall.bytes / 4}, offerOf({kRingLl, kTreeSimple})));
  EXPECT_FALSE(tuner.choose({kCall.op, kCall.bytes, 4}, offerOf({kRingLl, kTreeSimple})));
  EXPECT_FALSE(Tuner(treeAgainst(829), {64, 8, 8, 8}).choose(kCall, offerOf({kRingLl, kTreeSimple})));
}

TEST(Tuner, AMethodThatNcclShunsForItsPrecisionStaysOut) {
  const Tuner tuner(treeAgainst(100), kEight);
  Offer offer = offerOf({kTreeSimple, kRingLl});
  EXPECT_EQ(tuner.choose(kCall, offer), Choice{kRingLl});
  offer.us[kRingLl.index()] *= 1024;
  EXPECT_FALSE(tuner.choose(kCall, offer));
}

TEST(Tuner, TheFirstRuleThatCanRunComesBeforeTheProfile) {
  Tuning tuning = treeAgainst(829);
  const auto rule = [](int channels) { return Rule{Op::kAllReduce, 1024, kCall.bytes, {kRingLl, channels}}; };
  tuning.rules = {rule(1), rule(2), rule(3), rule(4), rule(5), rule(6), rule(7)};
  tuning.rules[0].choice.method = kNvls;
  tuning.rules[1].nodes = 4;
  tuning.rules[2].ranks = 4;
  tuning.rules[3].pipelined = 2;
  tuning.rules[4].registered = false;
  const Tuner tuner(tuning, kEight);
  const Offer offer = offerOf({kRingLl, kTreeSimple});
  EXPECT_EQ(tuner.choose(kCall, offer), (Choice{kRingLl, 6}));
  EXPECT_EQ(tuner.choose({kCall.op, 1024, 2}, offer), (Choice{kRingLl, 4}));
  EXPECT_EQ(tuner.choose({kCall.op, 1024, 1, false}, offer), (Choice{kRingLl, 5}));
  EXPECT_FALSE(tuner.choose({kCall.op, 1023}, offer));
  EXPECT_EQ(tuner.choose({kCall.op, kCall.bytes + 1}, offer), Choice{kTreeSimple});
}

// Latency against bandwidth, on hosts of eight.
Tuning crossingCurves() {
  Tuning tuning{.profile = {.partitionSize = 72}};
  const auto add = [&](Method method, double roundTripUs, double rate) {
    tuning.profile.curves.push_back({{}, Op::kAllReduce, method, 7.3, roundTripUs, 1.1, 1 << 19, rate});
  };
  add(kRingLl, 3.1, 11.7);
  add(kRingSimple, 9.7, 47.3);
  add(kTreeSimple, 13.3, 41.9);
  return tuning;
}

TEST(Tuner, AgreesWithTheModelAtEverySize) {
  const Tuning tuning = crossingCurves();
  const Tuner tuner(tuning, {128, 16, 8, 8});
  Offer offer = offerOf({kRingLl, kRingSimple, kTreeSimple});
  offer.favourite.reset();
  for (uint64_t bytes = 0; bytes < uint64_t{1} << 40; bytes += bytes / 7 + 1) {
    const auto usOf = [&](Method method) {
      return Model::of(tuning.profile, tuner.shape(), Op::kAllReduce, method).value().estimate(bytes).us;
    };
    const double best = std::min({usOf(kRingLl), usOf(kRingSimple), usOf(kTreeSimple)});
    ASSERT_LE(usOf(tuner.choose({Op::kAllReduce, bytes}, offer).value().method), 1.02 * best) << bytes;
  }
  EXPECT_EQ(tuner.choose({Op::kAllReduce, UINT64_MAX}, offer), Choice{kRingSimple});
}

// The number is the same for every CPU, compiler and optimisation level. Only a change to the model may move it.
TEST(Tuner, EstimatesAreTheSameToTheLastBitEverywhere) {
  const Tuning tuning = crossingCurves();
  const Offer offer = offerOf({kRingLl, kRingSimple, kTreeSimple});
  std::string all;
  for (const Layout layout : {kEight, Layout{128, 16, 8, 8}, Layout{144, 2, 72, 72}, Layout{21, 3, 5, 8}}) {
    const Tuner tuner(tuning, layout);
    const Model model = Model::of(tuning.profile, tuner.shape(), Op::kAllReduce, kTreeSimple).value();
    for (uint64_t bytes = 1; bytes < uint64_t{1} << 36; bytes += bytes / 9 + 1) {
      const std::optional<Choice> choice = tuner.choose({Op::kAllReduce, bytes}, offer);
      all += text("{} {}\n", std::bit_cast<uint64_t>(model.estimate(bytes).us), choice ? nameOf(*choice) : "");
    }
  }
  EXPECT_EQ(fingerprint(all), 1477661827355458753U);
}

TEST(Tuner, ADecisionAllocatesNothing) {
  Tuning tuning = crossingCurves();
  tuning.rules = {{Op::kAllReduce, 0, 1024, {kRingLl}}};
  const size_t atFirst = allocations;
  const Tuner tuner(tuning, kEight);
  const Offer offer = offerOf({kRingLl, kRingSimple, kTreeSimple});
  const size_t before = allocations;
  ASSERT_GT(before, atFirst);
  int chosen = 0;
  for (int shift = 0; shift < 40; ++shift) chosen += tuner.choose({Op::kAllReduce, 1ULL << shift}, offer) ? 1 : 0;
  EXPECT_EQ(allocations, before);
  EXPECT_GT(chosen, 11);
}

}  // namespace
}  // namespace braid::tuner
