#include <nlohmann/json.hpp>

#include "cli/doctor/report.h"

namespace braid::doctor {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

Json orNull(int64_t number, int64_t least) { return number >= least ? Json(number) : Json(); }
Json orNull(const std::string& words) { return words.empty() ? Json() : Json(words); }

Json jsonOf(const PciFacts& pci) {
  if (pci.address.empty()) return {};
  return {{"address", pci.address},
          {"numa_node", orNull(pci.numaNode, 0)},
          {"width", orNull(pci.width, 1)},
          {"megatransfers_per_s", orNull(pci.megatransfers, 1)}};
}

Json jsonOf(const RailFacts& rail) {
  return {{"name", rail.name},
          {"kind", rail.kind},
          {"address", rail.address},
          {"gid_index", orNull(rail.gidIndex, 0)},
          {"roce_version", orNull(rail.roceVersion, 1)},
          {"nominal_bits_per_s", int64_t{rail.speedMbps} * 1'000'000},
          {"mtu", orNull(rail.mtu, 1)},
          {"gpudirect", rail.gpuDirect},
          {"pci", jsonOf(rail.pci)}};
}

Json jsonOf(const GpuFacts& gpu) {
  return {{"pci", jsonOf(gpu.pci)}, {"distance", orNull(gpu.distance)}, {"nearest_rails", gpu.nearestRails}};
}

Json jsonOf(const NcclFacts& nccl) {
  return {
      {"path", nccl.path}, {"source", nccl.source}, {"version", nccl.version == 0 ? Json() : Json(nccl.versionText())}};
}

Json jsonOf(const Location& location) { return {{"host", location.host}, {"part", orNull(location.part)}}; }

template <class Item>
Json listOf(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(jsonOf(item));
  return list;
}

Json jsonOf(const ClusterModel& cluster, const ClusterHost& host) {
  const RankFacts& facts = *cluster.ranks[host.ranks.front()];
  const NetworkFacts& network = facts.network;
  Json rails = Json::array();
  for (const size_t port : host.ports) rails.push_back(jsonOf(cluster.ports[port].rail));
  Json settings = Json::object();
  for (const EnvVariable& variable : network.settings) settings[variable.name] = variable.value;
  const Json limits = {{"locked_bytes", network.limits.lockedBytes},
                       {"descriptors", network.limits.descriptors},
                       {"shared_memory_bytes", network.limits.sharedMemoryBytes}};
  return {{"name", host.name},
          {"ranks", host.ranks},
          {"plugin", {{"path", orNull(facts.software.pluginPath)}, {"version", orNull(facts.software.pluginVersion)}}},
          {"nccl", listOf(facts.software.nccls)},
          {"settings", settings},
          {"tuner_digest", orNull(network.tunerDigest)},
          {"traffic_class", orNull(network.trafficClass, 0)},
          {"limits", network.known ? limits : Json()},
          {"rails", rails},
          {"gpus", listOf(network.gpus)}};
}

Json jsonOf(const ClusterModel& cluster, const RailLink& link) {
  const bool works = link.state == RailLink::kWorks;
  const auto whole = [](double rate) { return static_cast<int64_t>(rate); };
  return {{"ends", listOf<Location>({cluster.locationOf(link.ends[0]), cluster.locationOf(link.ends[1])})},
          {"kind", cluster.ports[link.ends[0]].rail.kind},
          {"state", works ? (link.slow ? "slow" : "ok") : (link.state == RailLink::kDead ? "dead" : "unchecked")},
          {"bits_per_s", works ? Json{whole(link.rates[0]), whole(link.rates[1])} : Json()},
          {"expected_bits_per_s", works ? Json(whole(link.expectedRate)) : Json()},
          {"attempts", link.attempts},
          {"cause", orNull(link.cause)}};
}

}  // namespace

std::string jsonReport(const ClusterModel& cluster, const Findings& findings, int status) {
  Json report = {{"format", "braid-doctor"}, {"version", kReportVersion}, {"braid_version", BRAID_VERSION},
                 {"exit_status", status},    {"findings", Json::array()}, {"hosts", Json::array()},
                 {"links", Json::array()}};
  for (const Finding& finding : findings.all) {
    report["findings"].push_back({{"grade", kGradeNames[static_cast<size_t>(finding.grade)]},
                                  {"code", finding.code},
                                  {"places", listOf(finding.locations)},
                                  {"what", finding.what},
                                  {"fix", finding.fix}});
  }
  for (const ClusterHost& host : cluster.hosts) report["hosts"].push_back(jsonOf(cluster, host));
  for (const RailLink& link : cluster.links) report["links"].push_back(jsonOf(cluster, link));
  return report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace braid::doctor
