#include "config.h"

#include <charconv>
#include <climits>
#include <cstdio>
#include <map>
#include <string_view>

namespace braid::sim {
namespace {

using Text = std::string_view;

// The SIMVERBS_* variables that nothing has read yet.
class Variables {
 public:
  Variables() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const Text text = *entry;
      const size_t equals = text.find('=');
      if (text.starts_with("SIMVERBS_") && equals < text.size() - 1) {
        unread_.emplace(text.substr(0, equals), text.substr(equals + 1));
      }
    }
  }

  Text text(Text name, Text fallback = "") {
    const auto node = unread_.extract(name);
    return node.empty() ? fallback : node.mapped();
  }

  // Parses each item of a comma-separated list with `parse`, which gives an optional.
  template <typename Parse>
  auto list(Text name, Text fallback, const std::string& allowed, Parse parse) {
    const Text whole = text(name, fallback);
    std::vector<typename decltype(parse(whole))::value_type> values;
    for (size_t begin = 0, end = 0; end < whole.size(); begin = end + 1) {
      end = std::min(whole.find(',', begin), whole.size());
      const auto value = parse(whole.substr(begin, end - begin));
      if (!value) refuse(name, whole, allowed);
      values.push_back(*value);
    }
    return values;
  }

  template <typename Parse>
  auto perPort(Text name, Text fallback, size_t ports, const std::string& allowed, Parse parse) {
    auto values = list(name, fallback, allowed, parse);
    if (values.size() == 1) values.resize(ports, values.front());
    if (values.size() != ports) {
      throw Refusal(EINVAL, std::string(name) + " needs one value, or one for each rate in SIMVERBS_PORTS");
    }
    return values;
  }

  uint64_t number(Text name, uint64_t fallback, uint64_t max) {
    const Text digits = text(name);
    if (digits.empty()) return fallback;
    uint64_t value = 0;
    const auto parsed = std::from_chars(digits.begin(), digits.end(), value);
    if (parsed.ec != std::errc{} || parsed.ptr != digits.end() || value > max) {
      refuse(name, digits, "a whole number from 0 to " + std::to_string(max));
    }
    return value;
  }

  bool flag(Text name, bool fallback) { return number(name, fallback, 1) == 1; }

  void refuseUnread() const {
    if (unread_.empty()) return;
    throw Refusal(EINVAL, std::string(unread_.begin()->first) +
                              " is unknown; docs/contributing/simulator.md lists the variables");
  }

 private:
  [[noreturn]] static void refuse(Text name, Text value, const std::string& allowed) {
    throw Refusal(EINVAL, std::string(name) + "=" + std::string(value) + " is not valid; use " + allowed);
  }

  std::map<Text, Text> unread_;
};

std::optional<uint64_t> parseRate(Text text) {
  if (text == "max") return 0;
  double value = 0;
  const Text unit(std::from_chars(text.begin(), text.end(), value).ptr, text.end());
  const double bits = value * (unit == "kbit" ? 1e3 : unit == "mbit" ? 1e6 : unit == "gbit" ? 1e9 : 0);
  if (bits >= 1e3 && bits <= 1e13) return static_cast<uint64_t>(bits);
  return std::nullopt;
}

std::optional<Speed> parseSpeed(Text text) { return Speed::of(parseRate(text).value_or(0)); }

std::optional<Link> parseLink(Text text) {
  if (text == "ib") return Link::kInfiniBand;
  if (text == "roce") return Link::kRoceIpv4;
  if (text == "roce6") return Link::kRoceIpv6;
  return std::nullopt;
}

std::optional<ibv_mtu> parseMtu(Text text) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    if (text == std::to_string(mtuBytes(mtu))) return mtu;
  }
  return std::nullopt;
}

std::optional<int> parseFlag(Text text) {
  if (text == "0" || text == "1") return text == "1";
  return std::nullopt;
}

std::vector<PortConfig> readPorts(Variables& variables) {
  const auto rates = variables.list("SIMVERBS_PORTS", "max", "rates such as 4gbit,500mbit,max", parseRate);
  const size_t count = rates.size();
  require(count <= kMaxPorts, "SIMVERBS_PORTS may have at most 16 rates");
  const auto speeds =
      variables.perPort("SIMVERBS_SPEED", "100gbit", count, "a link speed such as 25gbit or 400gbit", parseSpeed);
  const auto links = variables.perPort("SIMVERBS_LINK", "ib", count, "ib, roce or roce6", parseLink);
  const auto mtus = variables.perPort("SIMVERBS_MTU", "4096", count, "256, 512, 1024, 2048 or 4096", parseMtu);
  const auto dmaBufs = variables.perPort("SIMVERBS_DMABUF", "0", count, "0 or 1", parseFlag);
  const auto direct = variables.perPort("SIMVERBS_DATA_DIRECT", "0", count, "0 or 1", parseFlag);

  std::vector<PortConfig> ports(count);
  for (size_t i = 0; i < count; ++i)
    ports[i] = {rates[i], speeds[i], links[i], mtus[i], dmaBufs[i] == 1, false, direct[i] == 1};

  const auto parseDevice = [count](Text name) -> std::optional<size_t> {
    for (size_t i = 0; i < count; ++i) {
      if (name == deviceName(i)) return i;
    }
    return std::nullopt;
  };
  for (const size_t i : variables.list("SIMVERBS_DROP", "", "devices up to " + deviceName(count - 1), parseDevice)) {
    ports[i].drops = true;
  }
  return ports;
}

}  // namespace

std::optional<Speed> Speed::of(uint64_t bitsPerSecond) {
  // Pairs of a code and its meaning; the usual four lanes come first.
  constexpr std::pair<uint8_t, uint64_t> kWidths[] = {{2, 4}, {1, 1}, {16, 2}, {4, 8}, {8, 12}};
  constexpr std::pair<uint8_t, uint64_t> kLaneMbits[] = {{1, 2500},   {2, 5000},   {4, 10000},   {16, 14000},
                                                         {32, 25000}, {64, 50000}, {128, 100000}};
  for (const auto& width : kWidths) {
    for (const auto& lane : kLaneMbits) {
      if (bitsPerSecond == width.second * lane.second * 1000000) return Speed{width.first, lane.first, bitsPerSecond};
    }
  }
  return std::nullopt;
}

std::string defaultFabric() {
  const std::string named(Variables().text("SIMVERBS_FABRIC"));
  return named.empty() ? "/tmp/simverbs-" + std::to_string(geteuid()) : named;
}

Config Config::fromEnvironment() {
  Variables variables;
  Config config;
  config.ports = readPorts(variables);
  config.fabric = variables.text("SIMVERBS_FABRIC", defaultFabric());
  config.host = variables.text("SIMVERBS_HOST");
  config.counters = variables.text("SIMVERBS_COUNTERS");
  config.gidOffset = variables.number("SIMVERBS_GID_OFFSET", 0, kMaxGidOffset);
  config.foreignGids = variables.flag("SIMVERBS_FOREIGN_GIDS", false);
  config.isolated = variables.flag("SIMVERBS_ISOLATED", false);
  config.unresolved = variables.number("SIMVERBS_UNRESOLVED", 0, INT_MAX);
  if (const Time ms = variables.number("SIMVERBS_ACK_TIMEOUT_MS", 0, INT_MAX)) config.ackTimeout = ms * kMillisecond;
  config.reorder = variables.number("SIMVERBS_REORDER_US", 20, 1000000) * kMicrosecond;
  config.seed = variables.number("SIMVERBS_SEED", 1, UINT64_MAX);
  config.maxQp = variables.number("SIMVERBS_MAX_QP", 4096, 65535);
  config.maxCq = variables.number("SIMVERBS_MAX_CQ", 4096, 65535);
  config.maxCqe = variables.number("SIMVERBS_MAX_CQE", 4194303, 4194303);
  config.maxInline = variables.number("SIMVERBS_MAX_INLINE", 512, 4096);
  config.maxLockedBytes = variables.number("SIMVERBS_MAX_LOCKED_BYTES", UINT64_MAX, UINT64_MAX);
  config.srq = variables.flag("SIMVERBS_SRQ", true);
  config.lastWqeEvent = variables.flag("SIMVERBS_LAST_WQE", true);
  config.needsGrh = variables.flag("SIMVERBS_GRH", false);
  config.ece = variables.flag("SIMVERBS_ECE", true);
  config.bond = variables.flag("SIMVERBS_BOND", false);
  config.oneCard = variables.flag("SIMVERBS_ONE_CARD", false);
  config.checksEmptyWrites = variables.flag("SIMVERBS_EMPTY_KEYS", false);
  config.silentFlush = variables.flag("SIMVERBS_SILENT_FLUSH", false);
  config.gpu = variables.flag("SIMVERBS_GPU", false);
  variables.flag("SIMVERBS_FAR", false);  // the preload's
  config.quiet = variables.flag("SIMVERBS_QUIET", false);
  variables.refuseUnread();
  return config;
}

void Config::explain(const std::string& what) const {
  if (!quiet) std::fprintf(stderr, "simverbs[%d]: %s\n", getpid(), what.c_str());
}

}  // namespace braid::sim
