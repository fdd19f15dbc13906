#include "collectives/schedule/selector.h"

#include "collectives/schedule/formats.h"
#include "refusal.h"
#include "samples.h"
#include "tuner/profile_file.h"

namespace braid::collective {
namespace {

using testing::HasSubstr;

constexpr uint64_t kMiB = 1 << 20;

std::string tableOf(std::string_view schedule, std::string_view times) {
  return text(
      "[[table]]\nclass = 'whole'\nranks = 8\npartitions = 2\nop = 'alltoall'\nschedule = '{}'\n"
      "bytes = [1024, 1048576, 8388608]\nus = [{}]\n",
      schedule, times);
}

Environment environmentOf(const char* name, const char* value) {
  return Environment(Environment::Variables{{name, value}});
}

class Choosing : public testing::Test {
 protected:
  void measure(const std::string& more = "") {
    policy_.tuning.profileName = "profile";
    policy_.tuning.profile =
        tuner::parseProfile("version = 2\npartition_size = 4\n" + tableOf("", "100, 1000, 8000") +
                                tableOf("two-level", "50, 990, 6000") + tableOf("grouped:2", "300, 1100, 7000") + more,
                            "profile");
  }

  void load(int ranks, SizeRange sizes = {}) {
    policy_.files.push_back({"file", parseMsccl(samples::pairsAllToAll(ranks, false), "file")});
    policy_.files.back().schedule.sizes = sizes;
  }

  std::string choice(std::optional<uint64_t> bytes, int ranks = 8, int width = 4) const {
    std::string agreed;
    for (const int rank : {0, ranks - 1}) {
      AlgorithmRegistry registry = policy_.makeRegistry(Partitions::inRuns(ranks, width), rank);
      const std::string name(Selector(policy_, registry).select(bytes).name());
      agreed = rank == 0 || name == agreed ? name : "the ranks differ";
    }
    return agreed;
  }

  Policy policy_;
};

TEST_F(Choosing, StaysWithNcclWithoutEvidence) {
  EXPECT_EQ(choice(1024), "nccl");
  policy_ = Policy::read(environmentOf("BRAID_PROFILE", "h100"));
  EXPECT_EQ(choice(1024, 64, 8), "nccl");
  measure();
  EXPECT_EQ(choice(1024, 8, 2), "nccl");
  EXPECT_EQ(choice(1024, 4, 4), "nccl");
}

TEST_F(Choosing, TakesWhatIsClearlyFastest) {
  measure();
  EXPECT_EQ(choice(1024), "two-level");
  EXPECT_EQ(choice(kMiB), "nccl");
  EXPECT_EQ(choice(8 * kMiB), "two-level");
}

TEST_F(Choosing, WantsAWiderMarginOnAnotherCountOfPartitions) {
  measure();
  EXPECT_EQ(choice(3 * kMiB / 2), "two-level");
  EXPECT_EQ(choice(3 * kMiB / 2, 16), "nccl");
  EXPECT_EQ(choice(1024, 16), "two-level");
}

TEST_F(Choosing, OffloadsOnlyWhereThatWasMeasuredToWin) {
  measure(tableOf("offload", "10, 930, 100"));
  EXPECT_EQ(choice(1024), "offload");
  EXPECT_EQ(choice(kMiB), "nccl");
  EXPECT_EQ(choice(8 * kMiB), "offload");
  EXPECT_EQ(choice(1024, 16), "two-level");
}

TEST_F(Choosing, KeepsToTheSizesThatWereMeasured) {
  measure(tableOf("offload", "10, 930, 100"));
  for (const uint64_t bytes : {uint64_t{32}, uint64_t{1023}, 8 * kMiB + 1}) EXPECT_EQ(choice(bytes), "nccl") << bytes;
  EXPECT_EQ(choice(std::nullopt), "nccl");
}

TEST_F(Choosing, OffloadsMessagesInTheFirstRunOfEagerSizesThatWon) {
  using Range = std::pair<uint64_t, uint64_t>;
  const auto rangeFor = [&](std::string_view bytes, std::string_view times) {
    const std::string table =
        text("[[table]]\nclass = 'whole'\nranks = 8\npartitions = 2\nop = 'alltoall'\nbytes = [{}]\n", bytes);
    policy_.tuning.profileName = "profile";
    policy_.tuning.profile = tuner::parseProfile(
        text("version = 2\n{0}us = [100, 100, 100, 100]\n{0}schedule = 'offload'\nus = [{1}]\n", table, times),
        "profile");
    const SizeRange range = chooseForMessages(policy_, {tuner::Span::kWhole, 2, 8}).offloaded.value_or(SizeRange{0, 0});
    return Range(range.least, range.most);
  };
  EXPECT_EQ(rangeFor("32, 1024, 8192, 65536", "50, 50, 95, 50"), Range(0, 128));
  EXPECT_EQ(rangeFor("32, 1024, 8192, 65536", "95, 95, 95, 95"), Range(0, 0));
  EXPECT_FALSE(bestCaseForMessages(policy_, 8).offloaded);
  EXPECT_EQ(rangeFor("1024, 8192, 524288, 1048576", "50, 50, 50, 50"), Range(128, 65'536));
  EXPECT_TRUE(bestCaseForMessages(policy_, 8).offloaded);
  EXPECT_FALSE(bestCaseForMessages(policy_, 16).offloaded);
  EXPECT_FALSE(chooseForMessages(policy_, {tuner::Span::kWhole, 4, 8}).offloaded);
}

TEST_F(Choosing, ForwardsNothingOfUnknownSize) {
  measure();
  policy_.forced = "grouped:2";
  EXPECT_EQ(choice(std::nullopt), "grouped:2");
  policy_.forced = "two-level";
  EXPECT_EQ(choice(std::nullopt), "nccl");
}

TEST_F(Choosing, TakesALoadedScheduleInItsRangeUntilItIsMeasured) {
  load(4);
  load(8, {0, 4096});
  load(8, {kMiB, kMiB});
  EXPECT_EQ(choice(4096), "my_alltoall");
  EXPECT_EQ(choice(4097), "nccl");
  EXPECT_EQ(choice(kMiB), "my_alltoall#2");
  measure(tableOf("my_alltoall", "70, 1, 1"));
  EXPECT_EQ(choice(1024), "two-level");
  EXPECT_EQ(choice(8 * kMiB), "two-level");
}

TEST_F(Choosing, CanBeOverridden) {
  for (const auto& [given, name] : {std::pair{"NCCL", "nccl"}, {"Grouped\r", "grouped:4"}, {"auto", "two-level"}}) {
    policy_ = Policy::read(environmentOf("BRAID_ALLTOALL", given));
    measure();
    EXPECT_EQ(choice(1024), name);
  }
  load(4);
  policy_.forced = "my_alltoall";
  EXPECT_EQ(choice(1024, 4), "my_alltoall");
  EXPECT_EQ(choice(1024), "nccl");
  policy_.forced = "twolevel";
  EXPECT_THAT(refusalOf([&] { choice(1024, 4); }),
              HasSubstr("'twolevel' is no all-to-all; use auto, nccl, offload, my_alltoall, direct"));
  EXPECT_THAT(refusalOf([] { Policy::read(environmentOf("BRAID_ALLTOALL", "grouped:0")); }), HasSubstr("bad width"));
}

TEST_F(Choosing, TheDigestCoversAllThatItGoesBy) {
  std::set<uint64_t> digests{policy_.digest()};
  const std::vector<std::function<void()>> changes{[&] { measure(); },
                                                   [&] { load(8); },
                                                   [&] { policy_.files[0].schedule.steps[1].count = 2; },
                                                   [&] { policy_.forced = "direct"; },
                                                   [&] { policy_.tuning.partitionSize = 4; },
                                                   [&] { policy_.settings.scratchKib = 1; }};
  for (const auto& change : changes) {
    change();
    EXPECT_TRUE(digests.insert(policy_.digest()).second);
  }
}

TEST_F(Choosing, OnlyAProfileWithSchedulesNeedsVersion2) {
  measure();
  tuner::Profile& profile = policy_.tuning.profile;
  EXPECT_THAT(formatProfile(profile), testing::StartsWith("version = 2\n"));
  EXPECT_EQ(tuner::parseProfile(formatProfile(profile), "file"), profile);
  profile.tables.resize(1);
  EXPECT_THAT(formatProfile(profile), testing::StartsWith("version = 1\n"));
}

}  // namespace
}  // namespace braid::collective
