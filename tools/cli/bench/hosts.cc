#include "cli/bench/hosts.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "cli/ranks/launcher.h"
#include "cli/shared/text.h"
#include "common/text_file.h"

namespace braid::bench {
namespace {

constexpr size_t kLongestName = 255;
constexpr int kHighestInRange = 999'999'999;
constexpr size_t kNowhere = std::string_view::npos;

[[noreturn]] void refuseHost(std::string_view entry) {
  throw Error(
      Fault::kUsage,
      "--hosts: '{}' is not a host; write them like a,b:4,me@c,gpu[01-08] or [fd00::1], or as lines like 'a slots=4'",
      entry);
}

void limitRanks(size_t count) {
  if (count <= ranks::kLargestJob) return;
  throw Error(Fault::kUsage, "--hosts comes to more than {} ranks; name fewer", ranks::kLargestJob);
}

bool isPlainName(std::string_view name) {
  const auto plain = [](uint8_t letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  return !name.empty() && name.size() <= kLongestName && name[0] != '-' && std::ranges::all_of(name, plain);
}

std::string withoutComments(std::string_view content) {
  std::string kept;
  for (const std::string_view line : split(content, "\n")) appendItem(kept, line.substr(0, line.find('#')), "\n");
  return kept;
}

// Reads what follows a name in Open MPI's hostfiles, as in "slots=2 max_slots=8".
std::optional<int> slotsOf(std::string_view entry, std::string_view fields) {
  const std::vector<std::string_view> words = split(fields, " \t=");
  if (std::cmp_not_equal(words.size(), 2 * std::ranges::count(fields, '='))) refuseHost(entry);
  std::optional<int> slots;
  for (size_t i = 0; i < words.size(); i += 2) {
    const bool isLimit = words[i] == "max_slots" || words[i] == "max-slots";
    if (!isLimit && words[i] != "slots") refuseHost(entry);
    const int count = parseNumber("a count of slots in --hosts", words[i + 1], 1, ranks::kLargestJob);
    if (!isLimit || !slots) slots = count;
  }
  return slots;
}

// Commas inside brackets belong to a range. Lines separate too, so that a file's content will do.
std::vector<std::string_view> entriesOf(std::string_view list) {
  std::vector<std::string_view> entries;
  bool inBrackets = false;
  for (size_t start = 0, i = 0; i <= list.size(); ++i) {
    if (i < list.size() && (inBrackets || (list[i] != ',' && list[i] != '\n'))) {
      inBrackets = list[i] == '[' || (inBrackets && list[i] != ']');
      continue;
    }
    if (const std::string_view entry = trim(list.substr(start, i - start)); !entry.empty()) entries.push_back(entry);
    start = i + 1;
  }
  return entries;
}

// "n[08-10,12]" gives n08, n09, n10 and n12, as in Slurm.
void expandRanges(const std::string& pattern, std::vector<std::string>& names) {
  const size_t open = pattern.find('[');
  const size_t close = pattern.find(']', open);
  if (close == kNowhere) {
    if (!isPlainName(pattern)) refuseHost(pattern);
    names.push_back(pattern);
    return limitRanks(names.size());
  }
  const std::string inside = pattern.substr(open + 1, close - open - 1);
  const std::vector<std::string_view> ranges = split(inside, ",");
  if (ranges.empty() || pattern.size() > 64 * kLongestName) refuseHost(pattern);
  for (const std::string_view range : ranges) {
    const std::string_view from = range.substr(0, range.find('-'));
    const int first = parseNumber("the start of a range in --hosts", from, 0, kHighestInRange);
    const int last =
        parseNumber("the end of a range in --hosts", range.substr(range.find('-') + 1), first, kHighestInRange);
    for (int number = first; number <= last; ++number) {
      expandRanges(text("{}{:0{}}{}", pattern.substr(0, open), number, from.size(), pattern.substr(close + 1)), names);
    }
  }
}

std::vector<std::string> namesOf(std::string_view entry) {
  const size_t at = entry.find('@');
  if (at != kNowhere && !isPlainName(entry.substr(0, at))) refuseHost(entry);
  const std::string host(entry.substr(at + 1));
  std::vector<std::string> names;
  if (host.find(':') == kNowhere) {
    expandRanges(host, names);
  } else {
    in6_addr ignored{};
    if (!host.starts_with('[') || !host.ends_with(']')) refuseHost(entry);
    names.push_back(host.substr(1, host.size() - 2));
    if (inet_pton(AF_INET6, names[0].c_str(), &ignored) != 1) refuseHost(entry);
  }
  for (std::string& name : names) name.insert(0, entry.substr(0, at + 1));
  return names;
}

}  // namespace

std::vector<HostEntry> parseHosts(std::string_view list, int ranksEach) {
  std::vector<HostEntry> hosts;
  size_t total = 0;
  const std::string decoded = withoutComments(decodeText(list, "--hosts"));  // it may be a file's content
  for (const std::string_view line : entriesOf(decoded)) {
    const std::string_view entry = line.substr(0, line.find_first_of(" \t", line.rfind(']') + 1));
    const int slots = slotsOf(line, line.substr(entry.size())).value_or(ranksEach);
    const size_t colon = entry.ends_with(']') ? kNowhere : entry.rfind(':');
    const std::vector<std::string> names = namesOf(entry.substr(0, colon));
    const int ranks = colon == kNowhere
                          ? slots
                          : parseNumber("a count of ranks in --hosts", entry.substr(colon + 1), 1, ranks::kLargestJob);
    for (const std::string& name : names) {
      auto host = std::ranges::find(hosts, name, &HostEntry::name);
      if (host == hosts.end()) host = hosts.insert(host, {name, static_cast<int>(hosts.size())});
      host->ranks += ranks;
      limitRanks(total += ranks);
    }
  }
  if (total < 2) throw Error(Fault::kUsage, "--hosts needs at least two ranks; write it like a,b or a:2");
  for (size_t i = 1; i < hosts.size(); ++i) hosts[i].firstRank = hosts[i - 1].firstRank + hosts[i - 1].ranks;
  return hosts;
}

}  // namespace braid::bench
