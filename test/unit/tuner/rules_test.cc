#include "tuner/rules.h"

#include "common/text_file.h"
#include "expect_error.h"

namespace braid::test {
namespace {

using namespace tuner;
using ::testing::StartsWith;

const std::string kRuleHeader = "collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks";
const std::string kRuleRow = "allreduce,0,1048576,ring,simple,4,-1,16";

std::string meaningOf(std::string_view csv) { return formatRules(parseRules(csv, "r.csv")); }
std::string refusalOfRules(std::string_view csv) {
  return errorOf([&] { parseRules(csv, "r.csv"); });
}
std::string ruleUpTo(std::string_view size, char separator = ',') {
  return text("reduce{0}0{0}\"{1}\"{0}ring{0}ll{0}1{0}1{0}1", separator, size);
}

TEST(RulesFile, ReadsEveryColumn) {
  const Method tree{Algorithm::kTree, Protocol::kLl128};
  const Method nvls{Algorithm::kNvlsTree, Protocol::kSimple};
  const auto rules = parseRules(
      "# first\n"
      "broadcast,1,2,tree,ll128,64,4,32,3,1\n"
      "\n"
      "allgather,5,5,nvls_tree,simple,0,-1,-1,,0\n"
      "reducescatter,0,18446744073709551615,tree,ll128,-1,-1,8,2\n",
      "r.csv");
  EXPECT_THAT(rules, ElementsAre(Rule{Op::kBroadcast, 1, 2, {tree, 64}, 4, 32, 3, true, 2},
                                 Rule{Op::kAllGather, 5, 5, {nvls, 0}, {}, {}, {}, false, 4},
                                 Rule{Op::kReduceScatter, 0, UINT64_MAX, {tree, 0}, {}, 8, 2, {}, 5}));
  EXPECT_EQ(formatRules(rules),
            "broadcast,1,2,tree,ll128,64,4,32,3,1\n"
            "allgather,5,5,nvls_tree,simple,-1,-1,-1,-1,0\n"
            "reducescatter,0,18446744073709551615,tree,ll128,-1,-1,8,2,-1\n");
}

TEST(RulesFile, MayHaveNoRules) {
  for (const std::string& csv : std::vector<std::string>{"", "\xef\xbb\xbf", "# none\n\n,,,\n", kRuleHeader}) {
    EXPECT_EQ(meaningOf(csv), "") << csv;
  }
}

TEST(RulesFile, MeansTheSameHoweverItIsSaved) {
  const std::vector<std::string> files{
      "\xef\xbb\xbf" + kRuleRow + "\r\n",
      "  # note\n\"# a note, quoted\",,,\n" + kRuleRow + " # why; \"because\n",
      "Rules for rack 4\n\"Ring, mostly\",,\n,,,\n" + kRuleHeader + "\n" + kRuleRow,
      kRuleHeader + "\n" + kRuleRow + "\n\xef\xbb\xbf" + kRuleHeader,
      "Op,Min Bytes,Max Bytes,Algo,Proto,Channels,Nodes,Ranks\n" + kRuleRow,
      kRuleHeader + ",numPipeOps,regBuff,Notes\n" + kRuleRow + ",,,\"fast, mostly\"",
      "sep=;\nallreduce;0,0;1.048.576;ring;simple;4;-1;16;;\n",
      "\"sep=,\"\n" + kRuleRow + ",,,,",
      "allreduce\t0\t1,048,576\tring\tsimple\t4\t-1\t16\t\t\n",
      "\tallreduce\t,\t0,\t1M,\tring,\tsimple,\t4,\t-1,\t16",
      R"("allreduce","0","1,048,576","ring","simple","4","-1","16","","")",
      "\"allreduce\",0,1048576,ring,simple,4,-1,16",
      " All_Reduce ,\u00a00\u00a0, 1\u202f048\u202f576 , RING , \"Simple\" , 4.0 , \u22121 , 16",
      ",," + kRuleRow,
      kRuleRow + ";;;",
      "\"" + kRuleRow + "\"",
  };
  for (const std::string& csv : files) EXPECT_EQ(meaningOf(csv), kRuleRow + ",-1,-1\n") << csv;
}

TEST(RulesFile, ReadsUtf16OfEitherByteOrder) {
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  for (const char16_t unit : std::u16string(u"# \U0001f680\r\nallreduce\t0\t1M\tring\tsimple\t4\t\u22121\t16\r\n")) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  EXPECT_EQ(meaningOf(little), kRuleRow + ",-1,-1\n");
  EXPECT_EQ(meaningOf(big), kRuleRow + ",-1,-1\n");
  EXPECT_THAT(refusalOfRules(little + "x"), StartsWith("r.csv:3: "));
  for (const char* halfAPair : {"\x3d\xd8", "\x3d\xd8\x13\x20", "\x80\xde\x80\xde"}) {
    EXPECT_THAT(refusalOfRules(little + halfAPair), StartsWith("r.csv:3: the text is not valid UTF-8 or UTF-16"));
  }
  EXPECT_EQ(decodeText(big, "r.csv").substr(0, 6), "# \U0001f680");
  EXPECT_EQ(meaningOf(little.substr(2)), kRuleRow + ",-1,-1\n");
}

TEST(RulesFile, NamesTheLineOfBytesThatAreNoText) {
  EXPECT_THAT(refusalOfRules("# a\r\n# f\xfcr rack 4\r\n" + kRuleRow),
              StartsWith("r.csv:2: the text is not valid UTF-8"));
  EXPECT_THAT(refusalOfRules(kRuleRow + '\n' + '\0' + kRuleRow), StartsWith("r.csv:2: a NUL byte"));
}

TEST(RulesFile, CountsLinesOfEveryEnding) {
  for (const std::string_view end : {"\n", "\r\n", "\r"}) {
    EXPECT_EQ(parseRules(text("# a{0}{0}{1}{0}", end, kRuleRow), "r.csv").at(0).line, 3);
  }
}

TEST(RulesFile, ReadsSizesAsPeopleWriteThem) {
  const std::vector<std::pair<std::string_view, uint64_t>> sizes{
      {"1024.0", 1024}, {"1024,00", 1024},         {"1,024.00", 1024},     {"65,536", 65536},
      {"1,000", 1000},  {"1 048 576", 1048576},    {"1'000'000", 1000000}, {"1.000.000", 1000000},
      {"64K", 65536},   {"64 KiB", 65536},         {"1m", 1048576},        {"4G", 4294967296},
      {"512 B", 512},   {"1.048576E+06", 1048576}, {"2.048000e+03", 2048}, {"0E+00", 0},
      {"+7", 7},        {"-1", UINT64_MAX}};
  for (const auto& [size, bytes] : sizes) EXPECT_EQ(parseRules(ruleUpTo(size), "r.csv").at(0).mostBytes, bytes) << size;
}

TEST(RulesFile, RefusesSizesInDoubt) {
  const std::vector<std::pair<std::string_view, std::string_view>> sizes{{"4.29E+09", "may have been rounded"},
                                                                         {"1E+06", "may have been rounded"},
                                                                         {"1.024", "may mean thousands"},
                                                                         {"1.000", "may mean thousands"},
                                                                         {"1.5", "is not a whole"},
                                                                         {"1.2345E+01", "is not a whole"},
                                                                         {"1024,000", "is not a whole"},
                                                                         {"10,24", "is not a whole"},
                                                                         {"1,048.576", "is not a whole"},
                                                                         {"64KB", "is not a whole"},
                                                                         {"0x400", "is not a whole"},
                                                                         {"", "is not a whole"},
                                                                         {"K", "is not a whole"},
                                                                         {"18446744073709551616", "is too large"},
                                                                         {"16777216T", "is too large"},
                                                                         {"-2", "is negative"}};
  for (const auto& [size, cause] : sizes) {
    EXPECT_THAT(refusalOfRules(ruleUpTo(size)), StartsWith(text("r.csv:1: max_bytes '{}' {}", size, cause)));
  }
  EXPECT_THAT(refusalOfRules(ruleUpTo("1,000", ';')), HasSubstr("may mean thousands"));
}

TEST(RulesFile, NamesTheLineAndCauseOfABadRule) {
  const std::vector<std::pair<std::string_view, std::string_view>> rows{
      {"alreduce,0,1,ring,ll,1,1,1", "'alreduce' is not a collective; use one of"},
      {"reduce,0,1,rign,ll,1,1,1", "'rign' is not an algorithm"},
      {"reduce,0,1,ring,l\x1b,1,1,1", "'l\\x1b' is not a protocol"},
      {"alltoall,0,1,ring,ll,1,1,1", "NCCL never asks"},
      {"reduce,2,1,ring,ll,1,1,1", "min_bytes 2 is above max_bytes 1"},
      {"reduce,-1,1,ring,ll,1,1,1", "min_bytes '-1' is negative"},
      {"reduce,0,1,ring,ll,65,1,1", "channels '65' is out of range"},
      {"reduce,0,1,ring,ll,1,0,1", "nNodes '0' is out of range"},
      {"reduce,0,1,ring,ll,1,,1", "nNodes '' is not"},
      {"reduce,0,1,ring,ll,1,1,-2", "nRanks '-2' is out of range"},
      {"reduce,0,1,ring,ll,1,1,1,024", "a comma splits nRanks '1,024'"},
      {"reduce,0,1,ring,ll,1,1,1,#REF!", "numPipeOps '#REF!' is not"},
      {"reduce,0,1,ring,ll,1,1,1,1,2", "regBuff '2' is out of range"},
      {"reduce,0,1,ring,ll,1,1", "a rule has 8 to 10 fields, not 7"},
      {"reduce,0,1,ring,ll,1,1,1,1,1,1", "a rule has 8 to 10 fields, not 11"},
      {"reduce 0 1 ring ll 1 1 1", "a rule has 8 to 10 fields, not 1"}};
  for (const auto& [row, cause] : rows) {
    // Wherever it stands, it must not pass for a header or a title.
    EXPECT_THAT(refusalOfRules(text("{}\n{}", row, kRuleRow)), StartsWith(text("r.csv:1: {}", cause)));
    EXPECT_THAT(refusalOfRules(text("\n{}\n{}", row, kRuleHeader)), StartsWith(text("r.csv:2: {}", cause)));
    EXPECT_THAT(refusalOfRules(text("{}\n\n{}", kRuleHeader, row)), StartsWith(text("r.csv:3: {}", cause)));
  }
}

TEST(RulesFile, TakesTitlesOnlyAboveAHeader) {
  EXPECT_THAT(refusalOfRules("My rules\n" + kRuleRow), AllOf(StartsWith("r.csv:1: "), HasSubstr("put # before")));
  EXPECT_THAT(refusalOfRules(kRuleHeader + "\nMy rules\n" + kRuleRow), StartsWith("r.csv:2: "));
}

TEST(RulesFile, RefusesAHeaderThatMeansSomethingElse) {
  EXPECT_THAT(refusalOfRules("Title\nop,min,max,algo,proto,channels,nRanks,nNodes\n" + kRuleRow),
              StartsWith("r.csv:2: column 7 is headed 'nRanks', not nNodes; use the order collective_type,"));
  EXPECT_THAT(refusalOfRules(kRuleHeader + ",regBuff"), StartsWith("r.csv:1: column 9 is headed 'regBuff'"));
  EXPECT_THAT(refusalOfRules("op,min (KiB),max,algo,proto"), StartsWith("r.csv:1: column 2 is headed 'min (KiB)'"));
}

TEST(RulesFile, KeepsAnErrorShort) {
  const std::string refusal = refusalOfRules(std::string(100'000, 'x') + kRuleRow);
  EXPECT_LT(refusal.size(), 600);
  EXPECT_THAT(refusal, HasSubstr("is not a collective"));
}

TEST(RulesFile, NamesAMissingFile) {
  EXPECT_THAT(errorOf([] { loadRules("missing/r.csv"); }), StartsWith("missing/r.csv: No such file or directory; "));
}

}  // namespace
}  // namespace braid::test
