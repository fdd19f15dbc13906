#include "cli/bench/report.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "cli/plan/source.h"
#include "cli/shared/text.h"

namespace braid::bench {
namespace {

// Fields may be added within a version. None is ever renamed, removed or given another meaning.
constexpr int kSchemaVersion = 1;

constexpr const char* kColumns = "{}{:>11}  {:>12}  {:>6}  {:>6}  {:>5}  {:>12}  {:>10}  {:>10}  {:>7}\n";

// In bytes a second. As in nccl-tests, it counts a rank's share for itself.
double algorithmBandwidth(const BenchReport& report, const SizeResult& result) {
  if (report.stress) return 0;
  return static_cast<double>(result.peerBytes * report.ranks) / result.seconds;
}

// Four significant digits, down to a megabit a second.
std::string formatGigabytes(double bytesPerSecond) {
  const double value = bytesPerSecond / 1e9;
  const int decimals = value > 0 ? 3 - static_cast<int>(std::floor(std::log10(value))) : 2;
  return text("{:.{}f}", value, std::clamp(decimals, 2, 7));
}

// Rails of the same name are summed over the ranks.
struct RailTotals {
  bool fromPlugin;
  std::vector<RailTraffic> rails;
  uint64_t sent = 0;

  explicit RailTotals(const BenchReport& report)
      : fromPlugin(std::none_of(report.totals.begin(), report.totals.end(),
                                [](const RankTotals& totals) { return totals.rails.empty(); })) {
    for (const RankTotals& totals : report.totals) {
      for (const RailTraffic& rail : of(totals)) {
        auto sum = std::find_if(rails.begin(), rails.end(), [&](const RailTraffic& r) { return r.name == rail.name; });
        if (sum == rails.end()) sum = rails.insert(sum, {rail.name, 0, 0});
        sum->sent += rail.sent;
        sum->received += rail.received;
        sent += rail.sent;
      }
    }
  }

  const std::vector<RailTraffic>& of(const RankTotals& totals) const {
    return fromPlugin ? totals.rails : totals.devices;
  }
  double share(const RailTraffic& rail) const {
    return sent == 0 ? 0 : static_cast<double>(rail.sent) / static_cast<double>(sent);
  }
};

std::string_view collectiveOf(const BenchReport& report) {
  return nameOf(report.schedule ? report.schedule->geometry().collective : collective::Collective::kAllToAll);
}

std::string nameOfRank(const BenchReport& report, int rank) {
  return text("rank {} on {}", rank, printable(report.rankInfos[rank].host));
}

// As comments, so that a reader of nccl-tests' rows passes over them.
std::string formatSpreads(const BenchReport& report) {
  std::string lines = text("#\n# Time of a rank's median transfer, across ranks (us)\n#{:>11}", "size");
  for (const char* name : Spread::kNames) lines += text("  {:>12}", name);
  lines += "  slowest\n";
  for (const SizeResult& result : report.results) {
    const Spread spread = result.spread();
    lines += text("#{:>11}", result.peerBytes * report.ranks);
    for (const double seconds : spread.seconds) lines += text("  {:>12.2f}", seconds * 1e6);
    lines += text("  {}\n", nameOfRank(report, spread.slowestRank));
  }
  return lines + text("# Slowest {}\n", describeSlowest(report, report.results.back()));
}

using Json = nlohmann::ordered_json;

Json toJson(const RailTraffic& rail) {
  return {{"name", rail.name}, {"bytes_sent", rail.sent}, {"bytes_received", rail.received}};
}

Json spreadJson(const BenchReport& report, const SizeResult& result) {
  const Spread spread = result.spread();
  Json json;
  for (size_t i = 0; i < spread.seconds.size(); ++i) json[text("{}_us", Spread::kNames[i])] = spread.seconds[i] * 1e6;
  json["slowest_rank"] = spread.slowestRank;
  json["slowest_host"] = report.rankInfos[spread.slowestRank].host;
  return json;
}

Json rankTimesJson(const SizeResult& result) {
  const auto microseconds = [](double seconds) { return seconds == 0 ? Json() : Json(seconds * 1e6); };
  Json ranks = Json::array();
  for (size_t rank = 0; rank < result.rankTimes.size(); ++rank) {
    ranks.push_back({{"sending_us", microseconds(result.rankTimes[rank].sending)},
                     {"receiving_us", microseconds(result.rankTimes[rank].receiving)},
                     {"elapsed_us", result.elapsed[rank] * 1e6}});
  }
  return ranks;
}

Json resultsJson(const BenchReport& report) {
  Json results = Json::array();
  for (const SizeResult& result : report.results) {
    results.push_back({{"size_bytes", result.peerBytes * report.ranks},
                       {"bytes_per_peer", result.peerBytes},
                       {"chunk_bytes", result.chunkBytes},
                       {"messages_per_iteration", result.messages},
                       {"iterations", result.iterations},
                       {"time_us", result.seconds * 1e6},
                       {"algbw_bytes_per_s", algorithmBandwidth(report, result)},
                       {"busbw_bytes_per_s", busBandwidth(report, result)},
                       {"wrong_bytes", result.wrongBytes},
                       {"spread", spreadJson(report, result)},
                       {"by_rank", rankTimesJson(result)}});
  }
  return results;
}

Json toJson(const ReceiveSamples& progress) {
  if (progress.bytes.empty()) return {};
  return {{"start_ns", progress.startNs}, {"bytes_received", progress.bytes}};
}

Json ranksJson(const BenchReport& report, const RailTotals& shares) {
  Json ranks = Json::array();
  for (size_t rank = 0; rank < report.totals.size(); ++rank) {
    Json rails = Json::array();
    for (const RailTraffic& rail : shares.of(report.totals[rank])) rails.push_back(toJson(rail));
    ranks.push_back({{"rank", rank},
                     {"host", report.rankInfos[rank].host},
                     {"devices", report.rankInfos[rank].devices},
                     {"connect_us", static_cast<double>(report.totals[rank].connectNs) / 1e3},
                     {"messages_sent", report.totals[rank].messagesSent},
                     {"rails", rails},
                     {"progress", toJson(report.totals[rank].progress)}});
  }
  return ranks;
}

}  // namespace

uint64_t BenchReport::wrongBytes() const {
  uint64_t bytes = 0;
  for (const SizeResult& result : results) bytes += result.wrongBytes;
  return bytes;
}

double busBandwidth(const BenchReport& report, const SizeResult& result) {
  if (report.stress) return 0;
  if (report.schedule) return algorithmBandwidth(report, result) * report.schedule->busShare();
  return static_cast<double>(result.peerBytes * (report.ranks - 1)) / result.seconds;
}

std::string describeSlowest(const BenchReport& report, const SizeResult& result) {
  const Spread spread = result.spread();
  return text("at {} B: {}, {:.2f} times the median", result.peerBytes * report.ranks,
              nameOfRank(report, spread.slowestRank), spread.max() / spread.median());
}

std::string formatHeading(const BenchOptions& options, const BenchReport& report) {
  const RankInfo& first = report.rankInfos.front();
  std::string lines = text("# {} on host memory through {} (ncclNet v{}, {})\n",
                           report.schedule ? text("The {} schedule {}", collectiveOf(report), report.schedule->name)
                           : options.engine == kOffloadEngine  ? "Offloaded all-to-all"
                           : options.engine == kOneSidedEngine ? "One-sided all-to-all"
                                                               : "All-to-all",
                           printable(first.pluginName), first.netVersion, printable(first.pluginPath));
  if (report.schedule && report.schedule->isTraffic()) lines += text("# {}\n", plan::kTrafficNotice);
  if (report.stress) lines += "# --stress: a size is a limit, and the times include delays and checks\n";
  const bool steady = options.durationSeconds > 0;
  lines +=
      text("# {} ranks, {} channels, {} iterations after {} to warm up\n", report.ranks, report.channels,
           steady ? text("{:g} s of", options.durationSeconds) : std::to_string(options.iterations), options.warmups);
  for (int rank = 0; rank < report.ranks; ++rank) {
    const RankInfo& info = report.rankInfos[rank];
    lines += printable(text("#   rank {} on {}: {}", rank, info.host, joined(info.devices, " ")));
    lines += '\n';
  }
  lines += "#\n";
  lines += text(kColumns, '#', "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong");
  return lines + text(kColumns, '#', "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "(B)");
}

std::string formatRow(const BenchReport& report, const SizeResult& result) {
  const bool sums = report.schedule && report.schedule->geometry().collective == collective::Collective::kAllReduce;
  const size_t count = sums ? result.peerBytes * report.ranks / sizeof(uint32_t) : result.peerBytes;
  return text(kColumns, ' ', result.peerBytes * report.ranks, count, sums ? "uint32" : "uint8", sums ? "sum" : "none",
              -1, text("{:.2f}", result.seconds * 1e6), formatGigabytes(algorithmBandwidth(report, result)),
              formatGigabytes(busBandwidth(report, result)), result.wrongBytes);
}

std::string formatSummary(const BenchReport& report) {
  const RailTotals shares(report);
  std::string lines = formatSpreads(report);
  lines += shares.fromPlugin ? "#\n# Bytes sent on each rail, as the plugin counted them\n"
                             : "#\n# Bytes driven through each device (the plugin reported no rails)\n";
  for (const RailTraffic& rail : shares.rails) {
    lines += text("#   {:<16} {:5.1f}%  {:>14}\n", printable(rail.name), 100 * shares.share(rail), rail.sent);
  }
  double bandwidths = 0;
  for (const SizeResult& result : report.results) bandwidths += busBandwidth(report, result);
  lines += text("# Messages sent        : {} by {}\n", report.totals.front().messagesSent,
                report.schedule || report.stress || report.totals.back().messagesSent == 0 ? "rank 0" : "each rank");
  lines += text("# Out of bounds values : {} {}\n", report.wrongBytes(), report.wrongBytes() == 0 ? "OK" : "FAILED");
  return lines + text("# Avg bus bandwidth    : {}\n",
                      formatGigabytes(bandwidths / static_cast<double>(report.results.size())));
}

std::string formatJson(const BenchOptions& options, const BenchReport& report) {
  const RailTotals shares(report);
  Json rails = Json::array();
  for (const RailTraffic& rail : shares.rails) {
    rails.push_back(toJson(rail));
    rails.back()["share"] = shares.share(rail);
  }
  Json plugin;
  if (!report.rankInfos.empty()) {
    const RankInfo& first = report.rankInfos.front();
    plugin = {{"name", first.pluginName}, {"path", first.pluginPath}, {"net_version", first.netVersion}};
  }
  Json hosts;
  for (const HostEntry& host : report.hosts) hosts.push_back({{"name", host.name}, {"ranks", host.ranks}});
  const auto unlessZero = [](int value) { return value == 0 ? Json() : Json(value); };
  const bool steady = options.durationSeconds > 0;
  const Json config = {{"launcher", report.launcher},
                       {"ranks", report.ranks},
                       {"engine", options.engine},
                       {"stress", options.stress},
                       {"channels", unlessZero(report.channels)},
                       {"iterations", steady ? Json() : Json(options.iterations)},
                       {"duration_s", steady ? Json(options.durationSeconds) : Json()},
                       {"warmup_iterations", options.warmups},
                       {"buffer_bytes", options.bufferBytes},
                       {"chunk_bytes", options.chunkBytes},
                       {"fixed_chunk", options.fixedChunk},
                       {"window", unlessZero(options.window)},
                       {"fuse", options.fuse},
                       {"one_way", options.oneWay},
                       {"idle_sleep_us", options.idleSleepUs},
                       {"progress_ms", unlessZero(options.progressMs)},
                       {"hosts", hosts}};
  const Json root = {{"schema_version", kSchemaVersion},
                     {"braid_version", BRAID_VERSION},
                     {"collective", collectiveOf(report)},
                     {"schedule", report.schedule ? Json(report.schedule->name) : Json()},
                     {"ok", report.error.empty()},
                     {"error", report.error.empty() ? Json() : Json(report.error)},
                     {"plugin", plugin},
                     {"config", config},
                     {"results", resultsJson(report)},
                     {"wrong_bytes", report.wrongBytes()},
                     {"rails_source", report.totals.empty() ? Json() : Json(shares.fromPlugin ? "plugin" : "devices")},
                     {"rails", rails},
                     {"ranks", ranksJson(report, shares)}};
  // Names are the plugin's bytes, and need not be UTF-8.
  return root.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace braid::bench
