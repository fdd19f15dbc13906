#include "tuner/profile_file.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "common/settings.h"
#include "common/text_file.h"
#include "tuner/builtin_profiles.h"
#include "tuner/toml.h"

namespace braid::tuner {
namespace {

constexpr double kMostProfileUs = 1e12;
constexpr int64_t kMostProfileBytes = int64_t{1} << 50;

Span parseClass(std::string_view name) {
  for (const Span span : {Span::kInside, Span::kWhole, Span::kParts}) {
    if (lowercase(name) == nameOf(span)) return span;
  }
  throw Error(Fault::kUsage, "'{}' is not a class; use one of inside, whole, parts", name);
}

// A value or a section of the file, which knows where it stands. Each reading checks the type and the range.
class Entry {
 public:
  Entry(const toml::node& node, std::string_view key, std::string_view file) : node_(&node), key_(key), file_(file) {}

  size_t line() const { return node_->source().begin.line; }

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> pattern, Args&&... args) const {
    throw errorInFile(file_, line(), formatPacked(pattern, fmt::make_format_args(args...)));
  }

  [[noreturn]] void demand(std::string_view wanted) const { refuse("{} cannot be {}; use {}", key_, shown(), wanted); }

  int64_t whole(int64_t least, int64_t most) const {
    const auto value = node_->value_exact<int64_t>();
    if (!value || *value < least || *value > most) {
      demand(text("a whole number from {} {}", least, most == INT64_MAX ? "up" : text("to {}", most)));
    }
    return *value;
  }

  int count(int least, int most) const { return static_cast<int>(whole(least, most)); }

  double real(double least, double most) const {
    const auto value = node_->value<double>();
    if (!value || !(*value >= least && *value <= most)) demand(text("a number from {:g} to {:g}", least, most));
    return *value;
  }

  double positive(double most) const {
    const auto value = node_->value<double>();
    if (!value || !(*value > 0 && *value <= most)) demand(text("a number above 0 and up to {:g}", most));
    return *value;
  }

  bool flag() const {
    if (!node_->is_boolean()) demand("true or false");
    return node_->as_boolean()->get();
  }

  bool isString() const { return node_->is_string(); }

  const std::string& string() const {
    if (!isString()) demand("text in quotes");
    return node_->as_string()->get();
  }

  template <typename Enum>
  Enum word(Enum (*parse)(std::string_view)) const {
    const std::string& name = string();
    try {
      return parse(name);
    } catch (const Error& error) {
      refuse("{}", error.what());
    }
  }

  std::vector<Entry> items(std::string_view wanted) const {
    if (!node_->is_array()) demand(wanted);
    std::vector<Entry> all;
    for (const toml::node& item : *node_->as_array()) all.emplace_back(item, key_, file_);
    return all;
  }

  void allowKeys(std::span<const std::string_view> keys) const {
    for (const auto& [key, value] : section()) {
      if (std::ranges::count(keys, key.str()) > 0) continue;
      std::string allowed;
      for (const auto known : keys) appendItem(allowed, known);
      Entry(value, key, file_).refuse("'{}' is not a key of {}; use one of {}", key.str(), key_, allowed);
    }
  }

  std::optional<Entry> find(std::string_view key) const {
    const toml::node* value = section().get(key);
    return value == nullptr ? std::nullopt : std::optional(Entry(*value, key, file_));
  }

  Entry need(std::string_view key) const {
    const auto found = find(key);
    if (!found) refuse("this {} has no {}; add it", key_, key);
    return *found;
  }

 private:
  const toml::table& section() const {
    if (!node_->is_table()) demand("a section of keys and values");
    return *node_->as_table();
  }

  std::string shown() const {
    if (const auto* value = node_->as_integer()) return text("{}", value->get());
    if (const auto* value = node_->as_floating_point()) return text("{:#}", value->get());
    if (const auto* value = node_->as_boolean()) return text("{}", value->get());
    if (const auto* value = node_->as_string()) return text("the text \"{}\"", value->get());
    return node_->is_array() ? "a list" : node_->is_table() ? "a single section" : "a date or time";
  }

  const toml::node* node_;
  std::string_view key_;
  std::string_view file_;
};

std::optional<Method> readMethod(const Entry& section, std::optional<Op> op) {
  if (!section.find("algorithm") && !section.find("protocol")) return std::nullopt;
  if (!op) section.refuse("an algorithm and a protocol need an op; add one, or remove them");
  if (op == Op::kAllToAll) section.refuse("alltoall has no algorithm or protocol; remove them");
  return Method{section.need("algorithm").word(parseAlgorithm), section.need("protocol").word(parseProtocol)};
}

Curve readCurve(const Entry& section) {
  constexpr std::string_view kKeys[] = {"class",    "op",          "algorithm",
                                        "protocol", "launch_us",   "round_trip_us",
                                        "chunk_us", "chunk_bytes", "gigabytes_per_second"};
  section.allowKeys(kKeys);
  Curve curve;
  if (const auto span = section.find("class")) {
    curve.span = span->word(parseClass);
    if (curve.span == Span::kInside) span->refuse("curves are for crossing partitions; use the class whole or parts");
  }
  if (const auto op = section.find("op")) curve.op = op->word(parseOp);
  curve.method = readMethod(section, curve.op);
  curve.launchUs = section.need("launch_us").real(0, kMostProfileUs);
  curve.roundTripUs = section.need("round_trip_us").real(0, kMostProfileUs);
  if (const auto us = section.find("chunk_us")) curve.chunkUs = us->real(0, kMostProfileUs);
  if (const auto bytes = section.find("chunk_bytes")) curve.chunkBytes = bytes->whole(1, kMostProfileBytes);
  curve.gigabytesPerSecond = section.need("gigabytes_per_second").real(1e-6, 1e9);
  return curve;
}

Shape readShape(const Entry& section) {
  const Entry span = section.need("class");
  const int ranks = section.need("ranks").count(1, kMostRanks);
  const Shape shape{span.word(parseClass), section.need("partitions").count(1, ranks), ranks};
  if ((shape.span == Span::kInside) != (shape.partitions == 1)) {
    span.refuse("the class {} does not fit partitions = {}; use inside for one partition, and whole or parts for more",
                nameOf(shape.span), shape.partitions);
  }
  return shape;
}

std::vector<Point> readPoints(const Entry& section, std::optional<Method> method) {
  constexpr std::string_view kList = "a list of numbers in [ ]";
  std::vector<Point> points;
  for (const Entry& size : section.need("bytes").items(kList)) {
    const uint64_t bytes = size.whole(1, kMostProfileBytes);
    if (!points.empty() && bytes <= points.back().bytes) {
      size.refuse("bytes has {} after {}; list each size once, in rising order", bytes, points.back().bytes);
    }
    points.push_back({bytes, 0});
  }
  if (points.empty()) section.need("bytes").refuse("bytes is empty; list a size, or remove the table");

  const auto onePerSize = [&](std::string_view key) {
    const Entry list = section.need(key);
    auto items = list.items(kList);
    if (items.size() != points.size()) {
      list.refuse("{} has a length of {} and bytes of {}; give one value for each size", key, items.size(),
                  points.size());
    }
    return items;
  };
  const auto times = onePerSize("us");
  for (size_t i = 0; i < times.size(); ++i) points[i].us = times[i].positive(kMostProfileUs);
  if (!section.find("channels")) return points;
  const auto counts = onePerSize("channels");
  for (size_t i = 0; i < counts.size(); ++i) {
    points[i].channels = counts[i].count(0, kMostChannels);
    if (points[i].channels != 0 && !(method && method->takesChannels())) {
      counts[i].refuse("NCCL takes no channel count for {}; use 0", method ? nameOf(*method) : "alltoall");
    }
  }
  return points;
}

Table readTable(const Entry& section) {
  constexpr std::string_view kKeys[] = {"class",    "ranks", "partitions", "op",       "algorithm",
                                        "protocol", "bytes", "us",         "channels", "schedule"};
  section.allowKeys(kKeys);
  Table table{readShape(section), section.need("op").word(parseOp)};
  table.method = readMethod(section, table.op);
  if (!table.method && table.op != Op::kAllToAll) section.refuse("this table has no algorithm or protocol; add both");
  if (const auto schedule = section.find("schedule")) {
    if (table.op != Op::kAllToAll) schedule->refuse("only alltoall has schedules; remove this line");
    table.schedule = trim(schedule->string());
  }
  table.points = readPoints(section, table.method);
  return table;
}

auto identityOf(const Curve& curve) { return std::tuple(curve.span, curve.op, curve.method); }
auto identityOf(const Table& table) { return std::tuple(table.shape, table.op, table.method, table.schedule); }

template <typename Section>
std::vector<Section> readDistinct(const Entry& root, std::string_view key, Section (*read)(const Entry&)) {
  const auto list = root.find(key);
  if (!list) return {};
  std::vector<Section> sections;
  std::map<decltype(identityOf(sections.front())), size_t> lines;
  for (const Entry& entry : list->items(text("[[{}]] above each one", key))) {
    sections.push_back(read(entry));
    const auto [first, isNew] = lines.emplace(identityOf(sections.back()), entry.line());
    if (!isNew) entry.refuse("this {} is for the same case as the one at line {}; remove one", key, first->second);
  }
  return sections;
}

int64_t readVariable(const Entry& entry) {
  if (!entry.isString()) return entry.whole(0, INT64_MAX);
  const auto value = parseInteger(trim(entry.string()));
  if (!value || *value < 0) entry.demand("a whole number from 0 up");
  return *value;
}

void checkVersion(const Entry& root) {
  const auto entry = root.find("version");
  if (!entry) root.refuse("the version is missing; start the file with version = 1");
  if (const int64_t version = entry->whole(1, INT64_MAX); version > kProfileVersion) {
    entry->refuse("the profile has version {}, and this Braid reads version {}; upgrade Braid", version,
                  kProfileVersion);
  }
}

Profile readProfile(const Entry& root) {
  checkVersion(root);  // first, since a newer version may have other keys
  constexpr std::string_view kKeys[] = {"version", "source", "measured", "partition_size", "nccl", "curve", "table"};
  root.allowKeys(kKeys);
  Profile profile;
  if (const auto source = root.find("source")) profile.source = source->string();
  if (const auto measured = root.find("measured")) profile.measured = measured->flag();
  if (const auto size = root.find("partition_size")) profile.partitionSize = size->count(1, kMostRanks);
  if (const auto nccl = root.find("nccl")) {
    nccl->allowKeys(kProfileVariables);
    for (const auto name : kProfileVariables) {
      if (const auto value = nccl->find(name)) profile.variables.emplace(name, text("{}", readVariable(*value)));
    }
  }
  profile.curves = readDistinct(root, "curve", readCurve);
  profile.tables = readDistinct(root, "table", readTable);
  return profile;
}

// toml++ recurses for each part of a dotted key, and has no limit on them.
void refuseEndlessKeys(std::string_view content, std::string_view name) {
  constexpr int kMostDots = 500;
  int line = 1;
  int dots = 0;
  for (const char letter : content) {
    line += letter == '\n' ? 1 : 0;
    dots = letter == '\n' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > kMostDots) throw errorInFile(name, line, text("the line has over {} dots; break it up", kMostDots));
  }
}

}  // namespace

Profile loadProfile(const std::string& nameOrPath) {
  std::string names;
  for (const auto& [name, content] : builtinProfiles()) {
    if (lowercase(nameOrPath) == name) return parseProfile(content, name);
    appendItem(names, name);
  }
  return parseProfile(readSmallFile(nameOrPath, "name a profile's file, or a built-in one: " + names), nameOrPath);
}

Profile parseProfile(std::string_view content, std::string_view name) {
  try {
    const std::string decoded = decodeText(content, name);
    refuseEndlessKeys(decoded, name);
    const toml::table root = toml::parse(decoded);
    return readProfile(Entry(root, "a profile", name));
  } catch (const toml::parse_error& error) {
    throw errorInFile(name, error.source().begin.line, text("{}; correct the TOML there", error.description()));
  }
}

}  // namespace braid::tuner
