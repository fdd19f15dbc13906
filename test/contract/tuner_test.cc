// The tuner's tables, in every version. No test here starts the net plugin.
#include "harness/tuner.h"

#include <climits>
#include <cmath>

namespace braid::contract {
namespace {

struct Case {
  Placement placement;
  const char* shape;       // as logged
  const char* shapeUpTo4;  // where the two counts alone mislead
};

const std::vector<Case>& layouts() {
  static const std::vector<Case> cases{
      {evenly(8, 1), "8 ranks inside one partition"},
      {evenly(8, 16), "128 ranks across 16 whole partitions"},
      {evenly(72, 1), "72 ranks inside one partition"},
      {evenly(72, 2), "144 ranks across 2 whole partitions"},
      {{12, 2, {{2, 4, 8}}}, "12 ranks across parts of 2 partitions", "12 ranks across 2 whole partitions"},
      {{13, 2, {{2, 5, 8}}}, "13 ranks across parts of 2 partitions"},
      {evenly(1, 16), "16 ranks across 16 whole partitions"},
      {evenly(1, 1), "1 rank inside one partition"}};
  return cases;
}

std::string lastLine() { return host::log().linesWith({}).back(); }

void onEveryLayout(const std::function<void(const Tuned& tuned, int version, const Case& layout)>& check) {
  for (const int version : kTunerVersions) {
    for (const Case& layout : layouts()) {
      SCOPED_TRACE("v" + std::to_string(version) + ", " + layout.shape);
      check(Tuned(version, layout.placement), version, layout);
    }
  }
}

Log withRules(const std::string& rules, const Script& script, const Environment& more = {}) {
  Files files;
  return run(tcpHost(more).with({{"NCCL_TUNER_CONFIG_FILE", files.write(rules)}}), script);
}

constexpr const char* kAlwaysTree = "allreduce,0,-1,tree,ll,-1,-1,-1\n";

TEST(Tuner, LogsTheClassAndChangesNothingWithoutAProfile) {
  const Log log = run(tcpHost(), [] {
    onEveryLayout([](const Tuned& tuned, int version, const Case& layout) {
      const std::string shape = version <= 4 && layout.shapeUpTo4 != nullptr ? layout.shapeUpTo4 : layout.shape;
      EXPECT_EQ(lastLine(), "INFO NET/Braid: tuner: " + shape + ", none");
      for (const size_t bytes : {size_t{0}, kKiB, SIZE_MAX}) EXPECT_EQ(tuned.ask({bytes}), "untouched");
    });
  });
  EXPECT_EQ(log.linesWith({}).size(), kTunerVersions.size() * layouts().size());
}

TEST(Tuner, HasItsNameAndLogsUnderInitAndTuning) {
  run(tcpHost(), [] {
    for (const int version : kTunerVersions)
      EXPECT_STREQ(*static_cast<const char* const*>(tunerTable(version)), "Braid");
    EXPECT_EQ(static_cast<const ncclTuner_v6_t*>(tunerTable(6))->getChunkSize, nullptr);
    static unsigned long seen = 0;
    driver::setLogSink([](ncclDebugLogLevel, unsigned long flags, std::string_view) { seen = flags; });
    const Tuned tuned(6, evenly(8, 2));
    EXPECT_EQ(seen, NCCL_INIT | NCCL_TUNING);
  });
}

TEST(Tuner, TakesTheUsersPartitionSize) {
  const Log log = run(tcpHost({{"BRAID_PARTITION_SIZE", "72"}}), [] { Tuned(4, evenly(4, 36)); });
  EXPECT_TRUE(log.says({"144 ranks across 2 whole partitions, partition size 72, digest "}));
}

TEST(Tuner, IgnoresDomainsThatDoNotAddUp) {
  run(tcpHost(), [] {
    using Domains = ncclNvlDomainInfo_v5_t;
    for (const auto& domains : std::initializer_list<std::optional<Domains>>{
             std::nullopt, Domains{0, 0, 0}, Domains{2, 12, 4}, Domains{2, 4, 8}, Domains{2, 8, 9},
             Domains{INT_MAX, 1, INT_MAX}}) {
      const Tuned tuned(5, {16, 2, domains});
      EXPECT_EQ(lastLine(), "INFO NET/Braid: tuner: 16 ranks across 2 whole partitions, none");
    }
  });
}

TEST(Tuner, LeavesImpossibleCountsToNccl) {
  withRules(kAlwaysTree, [] {
    for (const int version : kTunerVersions) {
      for (const Placement& odd : {Placement{0, 0}, {8, 0}, {0, 1}, {2, 3}, {kMiB + 1, 2}, {SIZE_MAX, SIZE_MAX}}) {
        EXPECT_EQ(Tuned(version, odd).ask(), "untouched");
        EXPECT_TRUE(lastLine().ends_with("are left to NCCL"));
      }
    }
  });
}

TEST(Tuner, FollowsRulesOnEveryLayout) {
  const std::string rules =
      "allreduce,0,1024,tree,simple,4,2,144\n"
      "allreduce,0,1024,tree,ll,-1,-1,-1\n"
      "allgather,0,-1,ring,ll,2,-1,-1,3\n";
  const Log log = withRules(rules, [] {
    onEveryLayout([](const Tuned& tuned, int version, const Case& layout) {
      const size_t ranks = layout.placement.ranks;
      if (version == 2 && ranks == 1) {
        EXPECT_EQ(tuned.ask(), "untouched");
        return;
      }
      EXPECT_EQ(tuned.ask({1024}), ranks == 144 ? "tree/simple on 4" : "tree/ll");
      EXPECT_EQ(tuned.ask({1025}), "untouched");
      EXPECT_EQ(tuned.ask({.function = ncclFuncAllGather, .pipelined = 3}), version < 5 ? "ring/ll on 2" : "ring/ll");
      EXPECT_EQ(tuned.ask({.function = ncclFuncAllGather}), "untouched");
      for (const int other : {-1, 5, 8})
        EXPECT_EQ(tuned.ask({.function = static_cast<ncclFunc_t>(other)}), "untouched");
    });
  });
  EXPECT_TRUE(log.says({", 3 rules of /", ", digest "}));
  EXPECT_TRUE(log.hasNoWarning());
}

TEST(Tuner, GivesNoChannelsThatNcclWouldUseUnchecked) {
  withRules("allgather,0,1024,ring,ll,1,-1,-1\nallgather,0,-1,ring,ll,2,-1,-1\nallreduce,0,-1,nvls,simple,64,-1,-1\n",
            [] {
              const Tuned tuned(6, evenly(8, 2));
              EXPECT_EQ(tuned.ask({1024, ncclFuncAllGather}), "ring/ll on 1");
              EXPECT_EQ(tuned.ask({1025, ncclFuncAllGather}), "ring/ll");
              Costs costs;
              costs.at(kNvls, kSimple) = 1e3;
              EXPECT_EQ(tuned.ask({}, costs), "nvls/simple");
            });
}

// Tree/ll wins at 1 KiB, and ring/simple at 1 MiB.
std::string tablesFor(const char* span, size_t ranks, size_t partitions) {
  const std::string head = std::string("[[table]]\nop = 'allreduce'\nbytes = [1024, 1048576]\nclass = '") + span +
                           "'\nranks = " + std::to_string(ranks) + "\npartitions = " + std::to_string(partitions);
  return head + "\nalgorithm = 'tree'\nprotocol = 'll'\nus = [10, 900]\nchannels = [2, 2]\n" + head +
         "\nalgorithm = 'ring'\nprotocol = 'simple'\nus = [40, 100]\n";
}

TEST(Tuner, FollowsAProfileOnEveryLayout) {
  std::string profile = "version = 1\n" + tablesFor("whole", 12, 2);
  for (const Case& layout : layouts()) {
    const auto& [ranks, nodes, domains] = layout.placement;
    const bool uneven = std::string_view(layout.shape).find("parts") != std::string_view::npos;
    profile += tablesFor(nodes == 1 ? "inside" : uneven ? "parts" : "whole", ranks, nodes);
  }
  Files files;
  run(tcpHost({{"BRAID_PROFILE", files.write(profile)}}), [] {
    onEveryLayout([](const Tuned& tuned, int version, const Case& layout) {
      const bool alone = layout.placement.ranks == 1;
      EXPECT_EQ(tuned.ask({kKiB}), alone ? "untouched" : "tree/ll on 2");
      EXPECT_EQ(tuned.ask({kMiB}), version == 2 && !alone ? "ring/simple" : "untouched");
      EXPECT_EQ(tuned.ask({.function = ncclFuncReduce}), "untouched");
    });
  });
}

TEST(CostTable, TheChoiceWinsByTheLeastPossible) {
  withRules(std::string("allreduce,1,1,ring,simple,3,-1,-1\n") + kAlwaysTree, [] {
    for (const int version : {3, 4, 5, 6}) {
      const Tuned tuned(version, evenly(8, 2));
      Costs costs;
      Costs expected;
      expected.at(kTree, kLl) = std::nextafter(20.0F, 0.0F);
      tuned.ask({}, costs);
      EXPECT_EQ(costs.us, expected.us);
      EXPECT_EQ(tuned.ask({1}), "untouched on 3");

      // The first of equals would win.
      for (const float lowest : {20.0F, 0.0F}) {
        Costs tied;
        tied.at(kTree, kSimple) = tied.at(kRing, kLl) = tied.at(kRing, kSimple) = lowest;
        EXPECT_EQ(tuned.ask({1}, tied), "ring/simple on 3");
      }
    }
  });
}

TEST(CostTable, WhatIsUnavailableStaysSo) {
  withRules(std::string("allreduce,0,-1,pat,simple,8,-1,-1\n") + kAlwaysTree, [] {
    for (const int version : {3, 4, 5, 6}) {
      const Tuned tuned(version, evenly(8, 2));
      EXPECT_EQ(tuned.ask(), "tree/ll");
      Costs costs;
      costs.at(kTree, kLl) = NCCL_ALGO_PROTO_IGNORE;
      EXPECT_EQ(tuned.ask({}, costs), "untouched");
      costs.at(kPat, kSimple) = 70;
      EXPECT_EQ(tuned.ask({}, costs), "pat/simple on 8");
      costs.us.assign(costs.us.size(), NCCL_ALGO_PROTO_IGNORE);
      EXPECT_EQ(tuned.ask({}, costs), "untouched");
    }
  });
}

TEST(CostTable, MayHaveOtherDimensions) {
  withRules("allreduce,0,-1,pat,simple,8,-1,-1\nallreduce,0,-1,ring,ll,2,-1,-1\n", [] {
    const Tuned tuned(3, evenly(8, 2));
    Costs older(7, 3);
    older.algorithms = 6;
    older.at(kPat, kSimple) = 70;  // beyond the table's end
    EXPECT_EQ(tuned.ask({}, older), "ring/ll on 2");
    for (const auto& [algorithm, protocol] : {std::pair{7, 0}, {0, 3}}) {
      for (const float us : {30.0F, 10.0F}) {
        Costs newer(9, 4);
        newer.at(algorithm, protocol) = us;
        EXPECT_EQ(tuned.ask({}, newer), us < 20 ? "untouched" : "ring/ll on 2");
      }
    }
  });
}

TEST(TunerV2, PassesOnOnlyWhatCertainlyRuns) {
  const std::string rules =
      "allreduce,1,1,ring,ll128,2,-1,-1\n"
      "allreduce,2,2,nvls_tree,simple,-1,-1,-1\n"
      "allreduce,3,3,collnet_chain,simple,-1,-1,-1\n"
      "allgather,0,-1,pat,simple,-1,-1,-1\n"
      "allgather,0,-1,tree,ll,-1,-1,-1\n"
      "allgather,0,-1,ring,ll,-1,-1,-1\n";
  withRules(rules + kAlwaysTree, [] {
    const Tuned tuned(2, evenly(8, 2));
    EXPECT_EQ(tuned.ask({1}), "untouched");
    EXPECT_EQ(tuned.ask({.bytes = 2, .nvls = true}), "untouched");
    EXPECT_EQ(tuned.ask({.bytes = 2, .collNet = true}), "tree/ll");
    EXPECT_EQ(tuned.ask({.bytes = 3, .collNet = true}), "untouched");
    EXPECT_EQ(tuned.ask({.bytes = 3, .nvls = true}), "tree/ll");
    EXPECT_EQ(tuned.ask({.function = ncclFuncAllGather}), "ring/ll");
    EXPECT_EQ(Tuned(2, evenly(8, 1)).ask({.bytes = 2, .nvls = true}), "tree/ll");
  });
}

TEST(TunerV2, YieldsToNcclAlgoAndNcclProto) {
  const Script script = [] {
    EXPECT_EQ(Tuned(2, evenly(8, 2)).ask(), "untouched");
    EXPECT_EQ(Tuned(3, evenly(8, 2)).ask(), "tree/ll") << "the table shows what the user allows";
  };
  withRules(kAlwaysTree, script, {{"NCCL_ALGO", "Ring"}});
  withRules(kAlwaysTree, script, {{"NCCL_PROTO", "^LL128"}});
}

TEST(Tuner, WarnsOnceOfARuleThatDependsOnRegistration) {
  const Log log = withRules("# one\nallreduce,0,-1,tree,ll,-1,-1,-1,-1,1\n", [] {
    for (const int version : kTunerVersions) {
      const Tuned tuned(version, evenly(8, 2));
      EXPECT_EQ(tuned.ask({.registered = true}), version >= 4 ? "tree/ll" : "untouched");
      EXPECT_EQ(tuned.ask(), "untouched");
    }
  });
  EXPECT_EQ(log.linesWith({"WARN "}).size(), 1U);
  EXPECT_TRUE(log.warns({"line 2 of /", "regBuff", "hang"}));
}

}  // namespace
}  // namespace braid::contract
