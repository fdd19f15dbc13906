#include "cli/top/snapshot_json.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/error.h"
#include "common/text_file.h"

namespace braid::top {
namespace {

// The schema: each calls `field` with the name and the member, for writing and for reading alike.
template <typename Record, typename Like>
concept Is = std::same_as<std::remove_const_t<Record>, Like>;

// Follows a field that the first snapshots of this schema lack.
struct AddedLater {};

void fields(Is<ProcessId> auto& who, auto field) {
  field("id", who.id);
  field("host", who.host);
  field("pid", who.pid);
  field("rank", who.rank);
}

void fields(Is<Traffic> auto& traffic, auto field) {
  field("sent_bytes", traffic.sent);
  field("received_bytes", traffic.received);
  field("send_bytes_per_s", traffic.sendRate);
  field("receive_bytes_per_s", traffic.receiveRate);
}

void fields(Is<Percentiles> auto& latency, auto field) {
  field("p50", latency.p50);
  field("p90", latency.p90);
  field("p99", latency.p99);
}

void fields(Is<RouteSnapshot> auto& route, auto field) {
  field("rail", route.rail);
  field("remote", route.remote);
  field("state", route.state);
  field("last_resort", route.tcpFallback);
  field("weight", route.weight);
  field("capacity_bytes_per_s", route.capacity);
  fields(route.traffic, field);
  field("failovers", route.failovers);
}

void fields(Is<LongestWait> auto& waiting, auto field) {
  field("for", waiting.what);
  field("seconds", waiting.seconds);
}

void fields(Is<PeerSnapshot> auto& peer, auto field) {
  fields(peer.who, field);
  field("connections", peer.connections);
  field("failed_connections", peer.failedConnections);
  field("left", peer.left);
  fields(peer.traffic, field);
  field("send_latency_s", peer.latency);
  field("failovers", peer.failovers);
  field("since_failover_s", peer.sinceFailover);
  field("last_cause", peer.lastCause);
  field("waits", peer.waits);
  field("routes", peer.routes);
}

void fields(Is<ActiveMitigation> auto& mitigation, auto field) {
  field("name", mitigation.name);
  field("evidence", mitigation.evidence);
  field("without_bytes_per_s", mitigation.rateWithout);
  field("with_bytes_per_s", mitigation.rateWith);
}

void fields(Is<RailUse> auto& use, auto field) {
  field("name", use.name);
  fields(use.traffic, field);
  field("mitigations", use.mitigations, AddedLater{});
}

void fields(Is<ProcessSnapshot> auto& process, auto field) {
  fields(process.who, field);
  field("local_pid", process.localPid);
  field("braid_version", process.braidVersion);
  field("state", process.state);
  field("age_s", process.age);
  field("since_heartbeat_s", process.sinceHeartbeat);
  fields(process.traffic, field);
  field("send_latency_s", process.latency);
  field("failovers", process.failovers);
  field("replayed_slices", process.replays);
  field("unlisted_connections", process.unlisted);
  field("rails", process.rails);
  field("peers", process.peers);
}

void fields(Is<NicCounter> auto& counter, auto field) {
  field("name", counter.name);
  field("kind", counter.kind);
  field("total", counter.total);
  field("per_s", counter.rate);
}

void fields(Is<RailSnapshot> auto& rail, auto field) {
  field("host", rail.host);
  field("name", rail.name);
  field("kind", rail.kind);
  field("up", rail.up);
  field("slow", rail.slow, AddedLater{});
  field("changes", rail.changes, AddedLater{});
  field("speed_mbps", rail.speedMbps);
  fields(rail.traffic, field);
  field("nic_counters", rail.nic);
}

void fields(Is<RootCause> auto& root, auto field) {
  field("kind", root.kind);
  field("who", root.who);
  field("cause", root.cause);
  field("waiting", root.waiting);
  field("waiting_directly", root.directly);
  field("seconds", root.seconds);
}

void fields(Is<Snapshot> auto& snapshot, auto field) {
  field("time", snapshot.time);
  field("hosts", snapshot.hosts);
  field("processes", snapshot.processes);
  field("rails", snapshot.rails);
  field("notes", snapshot.notes);
}

using nlohmann::json;

template <typename Value>
json toJson(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return wordFor(value);
  } else if constexpr (std::is_arithmetic_v<Value> || std::same_as<Value, std::string>) {
    return value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? toJson(*value) : json();
  } else if constexpr (requires { value.begin(); }) {
    json list = json::array();
    for (const auto& item : value) list.push_back(toJson(item));
    return list;
  } else {
    json object;
    fields(value, [&](const char* name, const auto& member, auto... /*addedLater*/) { object[name] = toJson(member); });
    return object;
  }
}

void require(bool holds, const char* name) {
  if (!holds) throw Error(Fault::kUsage, "'{}' is missing, or of the wrong type or range", name);
}

template <typename Value>
void fromJson(const json& source, const char* name, Value& value) {
  constexpr size_t kLongestText = 1024;
  constexpr double kLargest = 1e30;  // so that sums stay finite
  if constexpr (std::is_enum_v<Value>) {
    require(source.is_string(), name);
    const auto& words = wordsFor(value);
    const auto word = std::ranges::find(words, source.get<std::string>());
    require(word != words.end(), name);
    value = static_cast<Value>(word - words.begin());
  } else if constexpr (std::same_as<Value, std::string>) {
    require(source.is_string() && source.get_ref<const std::string&>().size() <= kLongestText, name);
    source.get_to(value);
  } else if constexpr (std::same_as<Value, bool>) {
    require(source.is_boolean(), name);
    source.get_to(value);
  } else if constexpr (std::is_integral_v<Value>) {
    require(source.is_number_unsigned() ? std::in_range<Value>(source.get<uint64_t>())
                                        : source.is_number_integer() && std::in_range<Value>(source.get<int64_t>()),
            name);
    source.get_to(value);
  } else if constexpr (std::is_floating_point_v<Value>) {
    require(source.is_number() && source.get<double>() >= 0 && source.get<double>() <= kLargest, name);
    source.get_to(value);
  } else if constexpr (requires { value.has_value(); }) {
    if (!source.is_null()) fromJson(source, name, *(value = typename Value::value_type{}));
  } else if constexpr (requires { value.begin(); }) {
    require(source.is_array(), name);
    for (const json& item : source) fromJson(item, name, value.emplace_back());
  } else {
    require(source.is_object(), name);
    fields(value, [&](const char* key, auto& member, auto... addedLater) {
      require(source.contains(key) || sizeof...(addedLater) != 0, key);
      if (source.contains(key)) fromJson(source[key], key, member);
    });
  }
}

// The length of the object that starts `input`. Limits are checked here, before the parser spends memory.
size_t objectLength(std::string_view input) {
  if (!input.starts_with('{')) throw Error(Fault::kUsage, "this is no snapshot");
  size_t depth = 0;
  size_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < input.size(); ++i) {
    const char c = input[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      if (++depth > kDeepestSnapshot) throw Error(Fault::kUsage, "it nests over {} deep", kDeepestSnapshot);
      ++values;
    } else if (c == '}' || c == ']') {
      if (--depth == 0) return i + 1;
    } else if (c == ',' && ++values > kMostSnapshotValues) {
      throw Error(Fault::kUsage, "it has over {} values", kMostSnapshotValues);
    }
  }
  throw Error(Fault::kUsage, "the snapshot is cut off");
}

Snapshot parseSnapshot(std::string_view object) {
  const json source = json::parse(object, nullptr, false);
  if (source.is_discarded()) throw Error(Fault::kUsage, "this is not JSON, or several hosts' lines are mixed");
  int schema = 0;
  require(source.contains("schema_version"), "schema_version");
  fromJson(source["schema_version"], "schema_version", schema);
  if (schema != kSnapshotSchema) {
    throw Error(Fault::kUsage, "schema_version is {}, and this braid reads {}", schema, kSnapshotSchema);
  }
  Snapshot snapshot;
  fromJson(source, "snapshot", snapshot);
  return snapshot;
}

template <typename Item, typename Key>
void addNew(std::vector<Item>& all, std::vector<Item>& more, std::set<Key>& known, auto keyOf) {
  for (Item& item : more) {
    if (known.insert(keyOf(item)).second) all.push_back(std::move(item));
  }
}

}  // namespace

std::string formatJson(const Snapshot& snapshot, const std::vector<RootCause>& roots) {
  json object = toJson(snapshot);
  object["schema_version"] = kSnapshotSchema;
  object["braid_version"] = BRAID_VERSION;
  object["roots"] = toJson(roots);
  return object.dump(-1, ' ', true, json::error_handler_t::replace) + '\n';
}

std::vector<Snapshot> readSnapshots(std::span<const std::byte> bytes) {
  if (bytes.size() > kMostSnapshotsBytes) {
    throw Error(Fault::kUsage, "it is over the limit of {} MiB", kMostSnapshotsBytes >> 20);
  }
  const std::string content = decodeText({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, "line");
  std::vector<Snapshot> snapshots;
  for (size_t at = 0; (at = content.find_first_not_of(" \t\n0123456789:", at)) != std::string::npos;) {
    try {
      const std::string_view rest = std::string_view(content).substr(at);
      const size_t length = objectLength(rest);
      snapshots.push_back(parseSnapshot(rest.substr(0, length)));
      at += length;
    } catch (const Error& error) {
      throw Error(Fault::kUsage, "line {}: {}; save each host's `braid top --once --json` in a file of its own",
                  1 + std::count(content.data(), content.data() + at, '\n'), error.what());
    }
  }
  if (snapshots.empty()) throw Error(Fault::kUsage, "it has no snapshot; make one with `braid top --once --json`");
  return snapshots;
}

Snapshot join(std::vector<Snapshot> snapshots) {
  std::ranges::stable_sort(snapshots, std::greater(), &Snapshot::time);
  Snapshot all;
  std::set<std::string> hosts;
  std::set<std::string> processes;
  std::set<std::pair<std::string, std::string>> rails;
  std::set<std::string> notes;
  for (Snapshot& snapshot : snapshots) {
    all.time = std::max(all.time, snapshot.time);
    if (snapshot.hosts.size() == 1) {
      for (std::string& note : snapshot.notes) note.insert(0, snapshot.hosts.front() + ": ");
    }
    addNew(all.hosts, snapshot.hosts, hosts, std::identity());
    addNew(all.processes, snapshot.processes, processes, [](const ProcessSnapshot& process) { return process.who.id; });
    addNew(all.rails, snapshot.rails, rails, [](const RailSnapshot& rail) { return std::pair(rail.host, rail.name); });
    addNew(all.notes, snapshot.notes, notes, std::identity());
  }
  std::ranges::sort(all.hosts);
  return all;
}

}  // namespace braid::top
