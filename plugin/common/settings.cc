#include "common/settings.h"

#include <algorithm>
#include <functional>

#include "common/error.h"
#include "common/named_routes.h"
#include "common/setting_facts.h"

namespace braid {
namespace {

// What a variable takes.
struct Values {
  std::string allowed;
  std::string byDefault;
  std::function<void(std::string_view value, Settings& settings)> parse;  // stores it, or throws what is allowed
};

enum class Audience { kNetwork, kTuner };

struct Variable {
  std::string_view name;
  Values values;
  std::string_view meaning;
  Audience audience = Audience::kNetwork;
};

// The words stand in the order of the enumeration.
template <typename Enum>
Values oneOf(Enum Settings::*member, const std::vector<std::string_view>& words) {
  std::string allowed;
  for (const auto word : words) appendItem(allowed, word);
  const auto parse = [=](std::string_view value, Settings& settings) {
    const auto found = std::find(words.begin(), words.end(), lowercase(value));
    if (found == words.end()) throw Error(Fault::kUsage, "use one of {}", allowed);
    settings.*member = static_cast<Enum>(found - words.begin());
  };
  return {allowed, std::string(words[static_cast<size_t>(Settings{}.*member)]), parse};
}

Values onOrOff(bool Settings::*member) {
  const auto parse = [=](std::string_view value, Settings& settings) {
    const std::string word = lowercase(value);
    const bool on = word == "on" || word == "1" || word == "true" || word == "yes";
    const bool off = word == "off" || word == "0" || word == "false" || word == "no";
    if (!on && !off) throw Error(Fault::kUsage, "use on or off");
    settings.*member = on;
  };
  return {"on, off", Settings{}.*member ? "on" : "off", parse};
}

// An optional member also takes "auto", which leaves it empty.
template <typename Member>
Values number(Member Settings::*member, int least, int most) {
  constexpr bool kHasAuto = std::is_same_v<Member, std::optional<int>>;
  const auto parse = [=](std::string_view value, Settings& settings) {
    if (kHasAuto && lowercase(value) == "auto") return;
    const auto parsed = parseInteger(value);
    if (!parsed || *parsed < least || *parsed > most) {
      throw Error(Fault::kUsage, "use {}a whole number from {} to {}", kHasAuto ? "auto or " : "", least, most);
    }
    settings.*member = static_cast<int>(*parsed);
  };
  const std::optional<int> usual = Settings{}.*member;
  return {text("{}{} to {}", kHasAuto ? "auto, " : "", least, most), usual ? std::to_string(*usual) : "auto", parse};
}

Values anyText(std::string Settings::*member, std::string kind) {
  return {std::move(kind), Settings{}.*member,
          [=](std::string_view value, Settings& settings) { settings.*member = value; }};
}

Values routeList() {
  return {"a list", "", [](std::string_view value, Settings& settings) { settings.routes = parseNamedRoutes(value); }};
}

Values groupWidth() {
  static constexpr int kWidest = 1024;
  const auto parse = [](std::string_view value, Settings& settings) {
    const std::string word = lowercase(value);
    const auto width = parseInteger(value);
    if (word == "off" || word == "false" || word == "no" || width == 0) {
      settings.groups.on = false;
    } else if (width && *width > 0 && *width <= kWidest) {
      settings.groups.width = static_cast<int>(*width);
    } else if (word != "auto" && word != "on" && word != "true" && word != "yes") {
      throw Error(Fault::kUsage, "use auto, off, or a number of peers from 1 to {}", kWidest);
    }
  };
  return {text("auto, off, 1 to {}", kWidest), "auto", parse};
}

// After a change, `./dev manual` rewrites docs/reference/settings.md.
std::vector<Variable> table() {
  constexpr int kDayMs = 86'400'000;
  return {
      {"BRAID_TRANSPORT", oneOf(&Settings::transport, {"auto", "verbs", "tcp"}),
       "`auto`: verbs where two hosts have a working RDMA route, otherwise TCP. `verbs` forbids TCP for data, also as "
       "a fallback, for those who would rather restart than crawl. `tcp` leaves RDMA alone, and says that plain TCP is "
       "meant [where `auto` refuses it](../guide/networks.md#where-braid-refuses-tcp)."},
      {"BRAID_ROUTES", routeList(),
       "The local ends of the routes, with weights and lanes; see [below](#naming-routes)"},
      {"BRAID_LANES", number(&Settings::lanes, 1, kMaxLanesPerRoute),
       "Lanes for each route. `auto` is 2 queue pairs, or one TCP stream, which grows to 4 divided among the routes "
       "once the connection is busy; up to 4 on a route whose lanes differ in speed; and fewer among very many peers. "
       "Queue pairs take turns on a rail with several busy connections and no congestion; a number uses all at once. "
       "Near the NIC's or the descriptor limit, any value gives fewer."},
      {"BRAID_WEIGHTS", oneOf(&Settings::weighting, {"measured", "nominal", "equal"}),
       "`measured`: by what each route delivers. `nominal`: by the speed that its port reports. `equal`: all alike."},
      {"BRAID_BORROW", oneOf(&Settings::borrowing, {"auto", "off", "near", "all"}),
       "Which rails a connection uses beside those that NCCL chose. `auto` borrows IP interfaces always, and RDMA "
       "ports, near or far, while its own delivers far less than it should and that pays. Far ports then carry only "
       "host memory. "
       "With any value, other rails take over from one that has failed. RDMA ports are near if they share a PCIe root "
       "port, or are both virtual. All IP interfaces are near."},
      {"BRAID_GROUPS", groupWidth(),
       "How many peers may send to a rail at once. `auto` [adapts](../contributing/architecture.md#groups). A number "
       "admits so many, "
       "with 128 KiB in flight for each. `off` also lifts the limit that TCP senders keep after a loss."},
      {"BRAID_SPRAY", onOrOff(&Settings::spray),
       "`off`: on a congested RoCE v2 fabric, do not send small slices over lanes weighted by delay"},
      {"BRAID_REPATH", onOrOff(&Settings::repath), "`off`: never replace a lane that stays slow"},
      {"BRAID_SLICING", onOrOff(&Settings::slicing), "`off`: each message stays on one route"},
      {"BRAID_BATCH", number(&Settings::batch, 1, kMaxBatch),
       "The most slices in a post list, and CTS messages in a write. `1` turns batching off. Verbs only."},
      {"BRAID_TCP_WORKERS", number(&Settings::tcpWorkers, 0, 64),
       "Threads for large TCP messages. They sleep while NCCL's own thread keeps up with the wire, and with 0 that "
       "thread moves all bytes. `auto` is this rank's share of the cores less 2, and at most 8. It shares them with "
       "the launcher's local ranks, or with all Braid processes that have its CPU affinity."},
      {"BRAID_TCP_EAGER_BYTES", number(&Settings::tcpEagerBytes, 0, kMaxEagerBytes),
       "The largest TCP message that always leaves without waiting for its CTS. `0` turns that off. At 16384, a "
       "connection [may go up to 1 MiB](../contributing/architecture.md#eager-messages)."},
      {"BRAID_TCP_CONGESTION", anyText(&Settings::tcpCongestion, "a name"),
       "The streams' congestion control: a kernel name such as `dctcp`, or `system`. `auto` is the system's, except "
       "that BBR gives way to CUBIC (Reno without the privilege) [within a data "
       "centre](../contributing/architecture.md#loss)."},
      {"BRAID_GPUDIRECT", onOrOff(&Settings::gpuDirect), "`off`: offer NCCL host memory only"},
      {"BRAID_REGISTRATION_CACHE", onOrOff(&Settings::registrationCache),
       "`off`: register the same pages anew for each connection"},
      {"BRAID_CONNECT_TIMEOUT_MS", number(&Settings::connectTimeoutMs, 1, kDayMs),
       "How long to keep trying to reach a peer. A peer that has been reached may be busy or stopped for any time."},
      {"BRAID_PROBE_TIMEOUT_MS", number(&Settings::probeTimeoutMs, 1, kDayMs),
       "How long a new connection with no TCP fallback keeps trying its routes. A lane that it can do without gets a "
       "fifth of it."},
      {"BRAID_FAILOVER", onOrOff(&Settings::failover),
       "`off`: the first error on a route ends the connection, after the queue pair's or the socket's own timeout. It "
       "is off for a connection if it is off at either end."},
      {"BRAID_SILENCE_MS", number(&Settings::silenceMs, 50, kDayMs),
       "How long a route may acknowledge nothing, while another answers, before it is [given "
       "up](../contributing/failover.md#finding-a-fault). The last route gets 6.7 times as long. Raise it where pause "
       "storms last over "
       "a second."},
      {"BRAID_ROUTE_TIMEOUT_MS", number(&Settings::routeTimeoutMs, 1, kDayMs),
       "How long a connection waits with no route at all, before `ncclRemoteError`. `auto` outlasts NCCL's own "
       "transport: 925 s on TCP, and on RDMA twice what `NCCL_IB_TIMEOUT` and `NCCL_IB_RETRY_CNT` allow, which makes "
       "69 s, and at least 60."},
      {"BRAID_STAGING_DELAY_MS", number(&Settings::stagingDelayMs, 0, kDayMs),
       "How long GPU memory waits for a near NIC to return, before it is [staged](../guide/failover.md#gpu-memory) for "
       "a far "
       "one or for TCP"},
      {"BRAID_COUNTERS", onOrOff(&Settings::counters),
       "`off`: publish no [counters](watching.md#the-counters), so that `braid top` does not see the process"},
      {"BRAID_SUMMARY", oneOf(&Settings::summary, {"auto", "on", "off"}),
       "Whether a process ends with [a summary](../guide/check.md#the-summary-of-a-job) on standard error. `auto`: the "
       "launcher's "
       "rank 0 does."},
      {"BRAID_INCIDENT_DIR", anyText(&Settings::incidentFolder, "a folder, or off"),
       "Where each process [records its incidents](../guide/hangs.md). Unset, it is `braid` in "
       "`XDG_STATE_HOME`, or else in `~/.local/state`."},
      {"BRAID_STALL_MS", number(&Settings::stallMs, 100, 86'400'000),
       "How long a wait for a peer lasts before it is recorded. It ends nothing."},
      {"BRAID_TRACE_DIR", anyText(&Settings::traceFolder, "a folder"),
       "Where each process writes a [trace](watching.md#traces) of its messages' stages, for `braid trace`. Braid "
       "makes the folder if it is missing."},
      {"BRAID_TRACE_MB", number(&Settings::traceMib, 1, 4096),
       "The most MiB in one process's trace, at 8,192 messages each. A full trace keeps the latest."},
      {"BRAID_PROFILER", oneOf(&Settings::profiling, {"auto", "on", "off"}),
       "Whether NCCL's profiler gets [an event for each message](watching.md#nccls-profiler). `auto`: if "
       "`NCCL_PROFILER_PLUGIN` names one."},
      {"BRAID_CUDA_LIBRARY", anyText(&Settings::cudaLibrary, "a library"),
       "The CUDA driver that stages GPU memory. The program must have loaded it."},
      {"BRAID_VERBS_LIBRARY", anyText(&Settings::verbsLibrary, "a library"), "The libibverbs to load"},
      {"BRAID_SYSFS_ROOT", anyText(&Settings::sysfsRoot, "a folder"), "Where sysfs is mounted"},
      {"BRAID_PROFILE", anyText(&Settings::profile, "a name or a path"),
       "A built-in [profile](profiles.md), or the path of one", Audience::kTuner},
      {"BRAID_PARTITION_SIZE", number(&Settings::partitionSize, 1, kMostRanks),
       "The ranks in a partition. `auto` takes each of NCCL's hosts or NVLink domains as one.", Audience::kTuner},
      {"BRAID_ONE_SIDED", onOrOff(&Settings::oneSided),
       "`on`: carry [NCCL's one-sided traffic](one-sided.md). `braid run --one-sided` sets it.", Audience::kTuner},
      {"BRAID_ALLTOALL", anyText(&Settings::allToAll, "auto, nccl or a schedule's name"),
       "The [collective library's](../guide/all-to-all.md) algorithm, such as `offload`, or for the C API "
       "`two-level`",
       Audience::kTuner},
      {"BRAID_SCHEDULES", anyText(&Settings::schedules, "paths, with colons between"),
       "[Schedules](schedules.md) that the collective library loads, each for the communicators of its size",
       Audience::kTuner},
      {"BRAID_SCRATCH_KB", number(&Settings::scratchKib, 1, 1 << 26),
       "The [GPU memory](collectives.md#memory) that a communicator takes for schedules. Larger calls go in passes.",
       Audience::kTuner},
      {"BRAID_OFFLOAD_WORKERS", number(&Settings::offloadWorkers, 1, 8),
       "The [offload engine's](offload.md) threads for each communicator, at most one for each peer. `auto` is this "
       "rank's share of the cores less 1, from 1 to 4.",
       Audience::kTuner},
      {"BRAID_OFFLOAD_SLOT_KB", number(&Settings::offloadSlotKib, 1, 65'536),
       "The KiB that one pass carries to one peer. A rank holds four times that for each rank. `auto` is 1024, and "
       "less among over 16 ranks, down to 64.",
       Audience::kTuner},
      {"BRAID_OFFLOAD_PLANES", oneOf(&Settings::offloadPlanes, {"auto", "gpu", "host"}),
       "Where those slots lie. `auto`: on the GPU if its NIC has GPUDirect and shares its PCIe root port, otherwise in "
       "pinned host memory.",
       Audience::kTuner},
      {"BRAID_OFFLOAD_TIMEOUT_MS", number(&Settings::offloadTimeoutMs, 1, kDayMs),
       "How long a put or a wait for a signal may go without progress. An all-to-all, send or receive only warns then.",
       Audience::kTuner},
  };
}

void warnOfUnknownNames(const Environment& environment, Log& log) {
  const auto known = Settings::names();
  std::string list;
  for (const auto name : known) appendItem(list, name);
  for (const auto& variable : environment.variables()) {
    const std::string& name = variable.first;
    if (name.starts_with("BRAID_") && std::find(known.begin(), known.end(), name) == known.end()) {
      log.warn("{} is unknown and ignored; the settings are {}", name, list);
    }
  }
}

Settings readFor(Audience audience, const Environment& environment) {
  Settings settings;
  for (const Variable& variable : table()) {
    const std::string_view value = environment.get(variable.name);
    if (variable.audience != audience || value.empty()) continue;
    try {
      variable.values.parse(value, settings);
    } catch (const Error& error) {
      throw Error(Fault::kUsage, "{}='{}' is not allowed: {}", variable.name, value, error.what());
    }
  }
  return settings;
}

}  // namespace

Settings Settings::read(const Environment& environment, Log& log) {
  warnOfUnknownNames(environment, log);
  return readFor(Audience::kNetwork, environment);
}

Settings Settings::readForTuner(const Environment& environment) { return readFor(Audience::kTuner, environment); }

std::vector<std::string_view> Settings::names() {
  std::vector<std::string_view> all;
  for (const Variable& variable : table()) all.push_back(variable.name);
  return all;
}

std::vector<SettingFacts> describeSettings() {
  std::vector<SettingFacts> all;
  for (const auto& [name, values, meaning, audience] : table()) {
    all.push_back({name, values.allowed, values.byDefault, meaning, audience == Audience::kTuner});
  }
  return all;
}

}  // namespace braid
