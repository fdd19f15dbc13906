#include "tuner/profile_file.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <locale>

#include "common/text_file.h"
#include "expect_error.h"

namespace braid::test {
namespace {

using namespace tuner;
using ::testing::StartsWith;

// As formatProfile writes it. The tests of errors count its lines.
const std::string kFullProfile = R"(version = 1
source = "Zürich"
measured = false
partition_size = 8

[nccl]
NCCL_P2P_NET_CHUNKSIZE = 524288

[[curve]]
class = "parts"
op = "allgather"
algorithm = "pat"
protocol = "ll"
launch_us = 45
round_trip_us = 31.5
chunk_us = 6
chunk_bytes = 65536
gigabytes_per_second = 0.1

[[table]]
class = "whole"
ranks = 16
partitions = 2
op = "allreduce"
algorithm = "ring"
protocol = "simple"
bytes = [1024, 2048]
us = [130.5, 141]
channels = [0, 3]

[[table]]
class = "inside"
ranks = 4
partitions = 1
op = "alltoall"
bytes = [1]
us = [1e-07]
)";

Profile fullProfile() {
  const Method pat{Algorithm::kPat, Protocol::kLl};
  const Method ring{Algorithm::kRing, Protocol::kSimple};
  return {"Zürich",
          false,
          8,
          {{"NCCL_P2P_NET_CHUNKSIZE", "524288"}},
          {{Span::kParts, Op::kAllGather, pat, 45, 31.5, 6, 65536, 0.1}},
          {{{Span::kWhole, 2, 16}, Op::kAllReduce, ring, {{1024, 130.5, 0}, {2048, 141, 3}}},
           {{Span::kInside, 1, 4}, Op::kAllToAll, {}, {{1, 1e-7, 0}}}}};
}

std::string editedProfile(std::string_view from, std::string_view to) {
  std::string content = kFullProfile;
  return content.replace(content.find(from), from.size(), to);
}

std::string refusalOfProfile(std::string_view content) {
  return errorOf([&] { parseProfile(content, "p.toml"); });
}

Profile rewritten(const Profile& profile) { return parseProfile(formatProfile(profile), "p.toml"); }

TEST(ProfileFile, ReadsAndWritesEveryKey) {
  EXPECT_EQ(parseProfile(kFullProfile, "p.toml"), fullProfile());
  EXPECT_EQ(formatProfile(fullProfile()), kFullProfile);
}

TEST(ProfileFile, LeavesOutDefaults) {
  const std::string least = "version = 1\n\n[[curve]]\nlaunch_us = 0\nround_trip_us = 0\ngigabytes_per_second = 1\n";
  EXPECT_EQ(parseProfile(least, "p.toml"), Profile{.curves = {Curve()}});
  EXPECT_EQ(formatProfile({.curves = {Curve{.launchUs = -0.0, .roundTripUs = -0.0, .chunkUs = -0.0}}}), least);
}

TEST(ProfileFile, MeansTheSameHoweverItIsSaved) {
  std::string windows;
  for (const char letter : kFullProfile) windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  std::string utf16 = "\xff\xfe";
  for (const char letter : editedProfile("ü", "\xfc")) utf16 += {letter, '\0'};
  for (const std::string& content : {"\xef\xbb\xbf" + windows, utf16, std::string(trim(kFullProfile)),
                                     editedProfile("524288", "\"0524288\""), editedProfile("141", "141.0"),
                                     editedProfile("\"whole\"", "'Whole'"), editedProfile("allreduce", "All_Reduce")}) {
    EXPECT_EQ(parseProfile(content, "p.toml"), fullProfile()) << content;
  }
}

TEST(ProfileFile, KeepsEveryBitOfANumber) {
  Profile profile = fullProfile();
  profile.tables[1].points = {{1, 0.1 + 0.2}, {2, 1.0 / 3}, {3, 1e-300}, {uint64_t{1} << 50, 1e12}};
  EXPECT_EQ(rewritten(profile), profile);
}

TEST(ProfileFile, IgnoresTheHostsLocale) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
  EXPECT_EQ(formatProfile(parseProfile(kFullProfile, "p.toml")), kFullProfile);
  std::locale::global(before);
}

TEST(ProfileFile, EscapesAnySource) {
  Profile profile{.source = "é 中 \U0001f680 \u2028"};
  for (int byte = 0; byte < 0x80; ++byte) profile.source += static_cast<char>(byte);
  EXPECT_EQ(rewritten(profile), profile);
  for (const std::string_view bad :
       {"\xfc", "\xc0\x80", "\xe0\x80\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe4\xb8"}) {
    std::string replaced;
    for (size_t i = 0; i < bad.size(); ++i) replaced += "\ufffd";
    EXPECT_EQ(rewritten({.source = std::string(bad)}).source, replaced);
  }
}

TEST(ProfileFile, NamesTheLineAndCauseOfAnError) {
  const std::vector<std::array<std::string_view, 3>> edits{
      {"version = 1", "", "1: the version is missing"},
      {"version = 1", "novel = 1\nversion = 3",
       "2: the profile has version 3, and this Braid reads version 2; upgrade"},
      {"version = 1", "version = 0", "1: version cannot be 0"},
      {"source", "sauce", "2: 'sauce' is not a key of a profile; use one of version, source,"},
      {"\"Zürich\"", "4", "2: source cannot be 4; use text in quotes"},
      {"false", "0", "3: measured cannot be 0; use true or false"},
      {"size = 8", "size = 0", "4: partition_size cannot be 0"},
      {"[nccl]", "[[nccl]]", "6: nccl cannot be a list"},
      {"NCCL_P2P_NET_CHUNKSIZE", "NCCL_NET_PLUGIN", "7: 'NCCL_NET_PLUGIN' is not a key of nccl; use one of NCCL_P2P"},
      {"524288", "-1", "7: NCCL_P2P_NET_CHUNKSIZE cannot be -1"},
      {"524288", "\"-1\"", "7: NCCL_P2P_NET_CHUNKSIZE cannot be the text"},
      {"524288", "\"512K\"", "7: NCCL_P2P_NET_CHUNKSIZE cannot be the text"},
      {"[[curve]]", "[curve]", "9: curve cannot be a single section; use [[curve]]"},
      {"\"parts\"", "\"inside\"", "10: curves are for crossing partitions"},
      {"\"parts\"", "\"part\"", "10: 'part' is not a class"},
      {"op = \"allgather\"", "", "9: an algorithm and a protocol need an op"},
      {"allgather", "alltoall", "9: alltoall has no algorithm"},
      {"\"pat\"", "\"pet\"", "12: 'pet' is not an algorithm"},
      {"protocol = \"ll\"", "", "9: this curve has no protocol"},
      {"launch_us = 45", "", "9: this curve has no launch_us"},
      {"= 45", "= -1", "14: launch_us cannot be -1"},
      {"= 45", "= true", "14: launch_us cannot be true"},
      {"31.5", "nan", "15: round_trip_us cannot be nan"},
      {"chunk_us = 6", "chunk_us = inf", "16: chunk_us cannot be inf"},
      {"chunk_us", "chunk_ms", "16: 'chunk_ms' is not a key of curve"},
      {"65536", "0", "17: chunk_bytes cannot be 0"},
      {"0.1", "0", "18: gigabytes_per_second cannot be 0"},
      {"0.1", "25e9", "18: gigabytes_per_second cannot be 25000000000"},
      {"\"whole\"", "\"inside\"", "21: the class inside does not fit partitions = 2"},
      {"partitions = 2", "partitions = 1", "21: the class whole does not fit partitions = 1"},
      {"ranks = 16", "ranks = 1048577", "22: ranks cannot be 1048577"},
      {"ranks = 16", "ranks = 16.5", "22: ranks cannot be 16.5"},
      {"partitions = 2", "partitions = 17", "23: partitions cannot be 17; use a whole number from 1 to 16"},
      {"[1024, 2048]", "[]", "27: bytes is empty"},
      {"[1024, 2048]", "1024", "27: bytes cannot be 1024; use a list"},
      {" 2048]", "\n1024]", "28: bytes has 1024 after 1024"},
      {"2048]", "1125899906842625]", "27: bytes cannot be 1125899906842625"},
      {"130.5", "130,5", "28: us has a length of 3 and bytes of 2"},
      {"130.5", "0", "28: us cannot be 0"},
      {"130.5", "2e12", "28: us cannot be 2000000000000"},
      {"[0, 3]", "[0]", "29: channels has a length of 1"},
      {"[0, 3]", "[0, 65]", "29: channels cannot be 65"},
      {"\"ring\"", "\"nvls\"", "29: NCCL takes no channel count for nvls/simple"},
      {"alltoall", "reduce", "31: this table has no algorithm"},
      {"[1e-07]", "[1]\nchannels = [1]", "38: NCCL takes no channel count for alltoall"}};
  for (const auto& [from, to, error] : edits) {
    EXPECT_THAT(refusalOfProfile(editedProfile(from, to)),
                AllOf(StartsWith(text("p.toml:{}", error)), HasSubstr("; ")));
  }
}

TEST(ProfileFile, NamesTheLineOfASyntaxError) {
  for (const std::string_view bad : {"a = 45µs", "é = 1", "a = “b”", "[=", "[[.]]", "version = 1", "a = \"\xfc\""}) {
    EXPECT_THAT(refusalOfProfile(text("version = 1\n\n{}\n", bad)), StartsWith("p.toml:3: ")) << bad;
  }
}

TEST(ProfileFile, RefusesAKeyThatWouldOverflowTheStack) {
  std::string content = "version = 1\na";
  for (int i = 0; i < 300'000; ++i) content += ".a";
  EXPECT_THAT(errorOf([&] { parseProfile(content + " = 1", "p"); }), StartsWith("p:2: the line has over 500 dots"));
}

TEST(ProfileFile, RefusesNestedKeysThatWouldOverflowTheStack) {
  std::string key = "a";
  for (int i = 0; i < 499; ++i) key += ".a";
  std::string value = "1";
  for (int i = 0; i < 126; ++i) value = text("[\n{{{} = {}}}]", key, value);
  EXPECT_THAT(errorOf([&] { parseProfile("version = 1\na = " + value, "p"); }), HasSubstr("nested value depth of 8"));
}

TEST(ProfileFile, RefusesTwoSectionsForOneCase) {
  Profile curves = fullProfile();
  curves.curves.push_back(curves.curves[0]);
  EXPECT_THAT(refusalOfProfile(formatProfile(curves)),
              StartsWith("p.toml:20: this curve is for the same case as the one at line 9"));
  curves.curves[1].span.reset();
  EXPECT_EQ(rewritten(curves), curves);

  Profile tables = fullProfile();
  tables.tables.push_back(tables.tables[0]);
  EXPECT_THAT(refusalOfProfile(formatProfile(tables)),
              StartsWith("p.toml:39: this table is for the same case as the one at line 20"));
  tables.tables[2].shape.ranks = 32;
  EXPECT_EQ(rewritten(tables), tables);
}

TEST(ProfileFile, HasBuiltInsByNameInAnyCase) {
  EXPECT_NO_THROW(loadProfile("tcp"));
  EXPECT_THAT(loadProfile("H100").curves, ElementsAre(Curve{{}, {}, {}, 45, 31, 6, 4 << 20, 25}));
  EXPECT_THAT(loadProfile("b200").curves, ElementsAre(Curve{{}, {}, {}, 45, 21, 2, 4 << 20, 50}));
  for (const Profile& profile : {loadProfile("h100"), loadProfile("b200")}) {
    EXPECT_EQ(profile.partitionSize, 8);
    EXPECT_FALSE(profile.measured);
    EXPECT_THAT(profile.source, HasSubstr("XLA"));
  }
}

class ProfileOnDisk : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    std::filesystem::current_path(folder_);
  }
  void TearDown() override {
    std::filesystem::current_path(before_);
    std::filesystem::remove_all(folder_);
  }

  static std::string refusalOf(const std::string& path) {
    return errorOf([&] { loadProfile(path); });
  }

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
  std::string folder_ = ::testing::TempDir() + "braid-profile-XXXXXX";
};

TEST_F(ProfileOnDisk, NeedsAPathToHideABuiltIn) {
  std::ofstream("h100") << kFullProfile;
  EXPECT_EQ(loadProfile("./h100"), fullProfile());
  EXPECT_THAT(loadProfile("h100").tables, IsEmpty());
}

TEST_F(ProfileOnDisk, MustBeARegularFile) {
  EXPECT_THAT(refusalOf("a100"), AllOf(StartsWith("a100: No such file"), HasSubstr("tcp, h100, b200")));
  EXPECT_THAT(refusalOf("."), StartsWith(".: this is a directory; "));
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  EXPECT_THAT(refusalOf("pipe"), StartsWith("pipe: this is not a regular file; "));
}

TEST_F(ProfileOnDisk, MayFillTheLimitButNotPassIt) {
  std::ofstream("big") << kFullProfile << std::string(kMostFileBytes - kFullProfile.size(), '#');
  EXPECT_EQ(loadProfile("big"), fullProfile());
  std::ofstream("big", std::ios::app) << '#';
  EXPECT_THAT(refusalOf("big"), StartsWith("big: the file is over the limit of 4 MiB; "));
}

}  // namespace
}  // namespace braid::test
