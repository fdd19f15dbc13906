// Profiles and rules: what is read writes and reads back alike, and the tuner can choose by it.
#include "common/error.h"
#include "target.h"
#include "tuner/builtin_profiles.h"
#include "tuner/profile_file.h"
#include "tuner/tuner.h"

namespace braid::fuzz {
namespace {

using namespace tuner;

void chooseBy(const Tuning& tuning, const Layout& layout) {
  const Tuner chooser(tuning, layout);
  Offer offer;
  for (int method = 0; method < kMethods; method += 2) offer.us[method] = static_cast<float>(1000 + method);
  offer.us[Method{Algorithm::kRing, Protocol::kSimple}.index()] = 1500;
  offer.rank();
  for (int op = 0; op < kTunedOps; ++op) {
    for (const uint64_t bytes : {uint64_t{0}, uint64_t{3000}, uint64_t{1} << 26, UINT64_MAX}) {
      const auto choice = chooser.choose({static_cast<Op>(op), bytes}, offer);
      if (!choice) continue;
      require(offer.has(choice->method), "the tuner chooses a method that NCCL offers");
      require(choice->channels >= 0 && choice->channels <= kMostChannels, "the count of channels is in range");
    }
  }
}

std::string refusalOf(const Error& error) {
  const std::string_view line = error.what();
  requireText(line);
  require(error.fault() == Fault::kUsage && line.starts_with("file:"), "a refusal names the file and the line");
  require(line.size() < 4096, "a refusal is short");
  return std::string(line);
}

std::string runProfile(std::string_view input) {
  Tuning tuning;
  try {
    tuning.profile = parseProfile(input, "file");
  } catch (const Error& error) {
    return refusalOf(error);
  }
  const Profile& profile = tuning.profile;
  require(parseProfile(formatProfile(profile), "written") == profile, "a profile reads back as it was written");
  chooseBy(tuning, Layout::even(16, 2));
  if (!profile.tables.empty()) {
    const Shape& shape = profile.tables.front().shape;
    chooseBy(tuning, Layout::even(shape.ranks, shape.partitions));
  }
  return text("{} curves, {} tables", profile.curves.size(), profile.tables.size());
}

std::string runRules(std::string_view input) {
  Tuning tuning;
  try {
    tuning.rules = parseRules(input, "file");
  } catch (const Error& error) {
    return refusalOf(error);
  }
  std::vector<Rule> again = parseRules(formatRules(tuning.rules), "written");
  for (size_t i = 0; i < std::min(again.size(), tuning.rules.size()); ++i) again[i].line = tuning.rules[i].line;
  require(again == tuning.rules, "rules read back as they were written");
  if (!again.empty()) chooseBy(tuning, Layout::even(16, 2));
  return text("{} rules", again.size());
}

std::string asUtf16(std::string_view ascii) {
  std::string wide = "\xff\xfe";
  for (const char letter : ascii) wide += {letter, '\0'};
  return wide;
}

std::vector<Seed> profileSeeds() {
  const std::string head = "version = 1\nsource = \"a \\u00b5 \\\"\"\nmeasured = false\npartition_size = 8\n";
  const std::string variables = "[nccl]\nNCCL_P2P_NET_CHUNKSIZE = 131_072\nNCCL_MIN_P2P_NCHANNELS = '4'\n";
  const std::string method = "class = 'whole'\nop = 'allreduce'\nalgorithm = 'ring'\nprotocol = 'simple'\n";
  const std::string curve = "[[curve]]\n" + method +
                            "launch_us = 5\nround_trip_us = 1e1\nchunk_us = 0.5\nchunk_bytes = 0x1000\n"
                            "gigabytes_per_second = 12.5\n";
  const std::string table = "[[table]]\n" + method +
                            "ranks = 16\npartitions = 2\nbytes = [8, 4096, 1048576]\nus = [10, 20.5, 300]\n"
                            "channels = [0, 2, 8]\n";
  std::vector<Seed> seeds{
      {head + variables + curve + table, "1 curves, 1 tables"},
      {"version = 1\n" + curve, "1 curves, 0 tables"},
      {"\xef\xbb\xbfversion = 1\r\n" + table, "0 curves, 1 tables"},
      {asUtf16("version = 1\n" + table), "0 curves, 1 tables"},
      {"version = 1\ntable = [{class = 'inside', ranks = 4, partitions = 1, op = 'alltoall', bytes = [1], us = [1]}]",
       "1 tables"},
      {"version = 1\nsource = '''a\nb'''\na.\"b\" = [1979-05-27T07:32:00.5Z, -inf, 0b1, \"\"\"c\"\"\"] # d",
       "'a' is not a key"},
  };
  for (const BuiltinProfile& builtin : builtinProfiles()) {
    if (builtin.content.size() < 4096) seeds.push_back({std::string(builtin.content), " curves"});
  }
  return seeds;
}

std::vector<Seed> ruleSeeds() {
  const std::string header = "collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks\n";
  const std::string rule = "allreduce,0,65536,ring,simple,2,-1,-1\n";
  return {
      {"A title\n" + header + rule + "# a comment\nbroadcast,1KiB,-1,tree,ll128,-1,2,16,1,0", "2 rules"},
      {"\xef\xbb\xbfsep=;\r\nallgather;1.024,0;\"1 048 576\";pat;simple;4;\u22121;16\r\n", "1 rules"},
      {"reduce\t1.024E+3\t64 MiB\tring\tll\t-1\t-1\t-1\r", "1 rules"},
      {asUtf16(header + rule), "1 rules"},
      {"allreduce,#REF!,1,ring,ll,1,1,1,024", "a comma splits nRanks"},
  };
}

}  // namespace

const Target kProfile{"profile", runProfile, profileSeeds};
const Target kRules{"rules", runRules, ruleSeeds};

}  // namespace braid::fuzz
