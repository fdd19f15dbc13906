#include "bench/rank.h"

#include <strings.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstring>
#include <filesystem>
#include <memory>
#include <mutex>
#include <numeric>

#include "bench/pattern.h"
#include "bench/proxy.h"
#include "common/text.h"

namespace braid::bench {
namespace {

constexpr const char* kBraidLibrary = "libnccl-net-braid.so";
// The parts of the buffers that --duration uses in turn. With two, one iteration's bytes never pass for the next's.
constexpr int kSteadySlots = 2;

class Buffer {
 public:
  explicit Buffer(size_t bytes)
      : size_(bytes), data_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ != MAP_FAILED) return;
    throw std::runtime_error(text("cannot allocate {} bytes: {}; lower -e", bytes, std::strerror(errno)));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { munmap(data_, size_); }

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data_), size_}; }
  std::span<uint64_t> wordsOf(const Layout& layout, int peer) const {
    return {static_cast<uint64_t*>(data_) + layout.offsetOf(peer) / sizeof(uint64_t),
            layout.peerBytes / sizeof(uint64_t)};
  }

 private:
  size_t size_;
  void* data_;
};

size_t bufferBytes(const Options& options, int ranks) {
  size_t bytes = 1;
  for (const size_t peerBytes : sweep(options, ranks)) {
    if (options.durationSeconds > 0) bytes = std::max(bytes, kSteadySlots * peerBytes * (ranks - 1));
    for (const Burst& burst : makeBursts(options, ranks, peerBytes)) {
      bytes = std::max(bytes, burst.iterations * peerBytes * (ranks - 1));
    }
  }
  return bytes;
}

std::string pluginPath(const Options& options) {
  std::error_code error;
  if (options.plugin.empty()) {
    const auto beside = std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / kBraidLibrary;
    return std::filesystem::exists(beside, error) ? beside.string() : kBraidLibrary;
  }
  // dlopen would not look for a bare name in the working directory, but a user who names a file there means it.
  const bool bare = options.plugin.find('/') == std::string::npos;
  return bare && std::filesystem::is_regular_file(options.plugin, error) ? "./" + options.plugin : options.plugin;
}

driver::Plugin loadPlugin(const Options& options) {
  try {
    return driver::Plugin(pluginPath(options), options.netVersion);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(text("{}; check --plugin and --net-version", error.what()));
  }
}

// Prints what NCCL would print, and keeps the last rail totals. Shared with the sink, which outlives the rank.
class PluginLog {
 public:
  static std::shared_ptr<PluginLog> install(int rank) {
    const char* debug = std::getenv("NCCL_DEBUG");
    const auto is = [&](const char* level) { return debug != nullptr && strcasecmp(debug, level) == 0; };
    const ncclDebugLogLevel shown = is("TRACE") ? NCCL_LOG_TRACE : is("INFO") ? NCCL_LOG_INFO : NCCL_LOG_WARN;
    auto log = std::make_shared<PluginLog>();
    driver::setLogSink([=](ncclDebugLogLevel level, unsigned long /*flags*/, std::string_view line) {
      if (line.ends_with('\n')) line.remove_suffix(1);
      if (level <= shown) printError(text("[{}] {} {}", rank, level == NCCL_LOG_WARN ? "WARN" : "INFO", line));
      if (auto rails = parseRailLine(line)) {
        const std::lock_guard lock(log->mutex_);
        log->rails_ = std::move(*rails);
      }
    });
    return log;
  }

  std::vector<RailBytes> rails() {
    const std::lock_guard lock(mutex_);
    return rails_;
  }

 private:
  std::mutex mutex_;
  std::vector<RailBytes> rails_;
};

std::vector<int> fuseDevices(driver::Plugin& plugin, int count) {
  if (!plugin.hasMakeVDevice()) {
    throw std::runtime_error(text("this ncclNet v{} plugin cannot fuse; leave out --fuse", plugin.version()));
  }
  const int most = plugin.version() >= 12 ? NCCL_NET_MAX_DEVS_PER_NIC_V12 : NCCL_NET_MAX_DEVS_PER_NIC_V9;
  std::vector<int> fused;
  for (int first = 0; first < count; first += most) {
    std::vector<int> members(std::min(most, count - first));
    std::iota(members.begin(), members.end(), first);
    int index = first;
    if (members.size() > 1) require(plugin.makeVDevice(&index, members), "makeVDevice (for --fuse)");
    fused.push_back(index);
  }
  return fused;
}

std::vector<Device> openDevices(driver::Plugin& plugin, bool fuse) {
  require(plugin.init(), "init");
  int count = 0;
  require(plugin.devices(&count), "devices");
  if (count <= 0) throw std::runtime_error("the plugin found no device; check NCCL_SOCKET_IFNAME and NCCL_IB_HCA");
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (fuse) indices = fuseDevices(plugin, count);

  std::vector<Device> devices;
  for (const int index : indices) {
    ncclNetProperties_v12_t properties{};
    require(plugin.getProperties(index, &properties), "getProperties");
    devices.push_back({index, properties.name != nullptr ? properties.name : std::to_string(index)});
  }
  return devices;
}

Greeting makeGreeting(const Options& options, const driver::Plugin& plugin, const std::vector<Device>& devices) {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, sizeof host - 1);
  Greeting greeting{options.shared(), host, pluginPath(options), plugin.name() != nullptr ? plugin.name() : "",
                    plugin.version()};
  for (const Device& device : devices) greeting.devices.push_back(device.name);
  return greeting;
}

class Rank {
 public:
  Rank(const Options& options, Link& link, int rank, int ranks)
      : options_(options),
        link_(link),
        rank_(rank),
        ranks_(ranks),
        sendBuffer_(bufferBytes(options, ranks)),
        receiveBuffer_(sendBuffer_.bytes().size()) {}

  Totals run() {
    link_.announce("loading and initialising the plugin");
    const std::shared_ptr<PluginLog> log = PluginLog::install(rank_);
    driver::Plugin plugin = loadPlugin(options_);
    const std::vector<Device> devices = openDevices(plugin, options_.fuse);
    const int channels = decode<int>(link_.step(encode(makeGreeting(options_, plugin, devices))));

    const int reach = options_.sends(rank_) ? ranks_ : 1;  // two ranks that only receive need no connection
    Proxy proxy(plugin, link_, rank_, ranks_, reach, channels, devices);
    proxy.connect(sendBuffer_.bytes(), receiveBuffer_.bytes());
    for (const size_t peerBytes : sweep(options_, ranks_)) {
      link_.announce(text("running size {}", peerBytes * ranks_));
      const Plan plan = makePlan(options_, rank_, ranks_, channels, peerBytes);
      proxy.forecast(plan);
      uint64_t wrongBytes = 0;
      for (const Burst& burst : makeBursts(options_, ranks_, peerBytes)) {
        wrongBytes += runBurst(proxy, plan, burst, peerBytes);
      }
      if (options_.durationSeconds > 0) wrongBytes += runSteadily(proxy, plan, peerBytes);
      link_.step(encode(wrongBytes));
    }
    proxy.close();
    link_.announce("finalising the plugin");
    require(plugin.finalize(), "finalize");
    return {proxy.messagesSent(), proxy.bytesByDevice(), log->rails(), std::move(progress_),
            proxy.connectTime().count()};
  }

 private:
  Layout layoutOf(int slot, size_t peerBytes) const { return {rank_, slot * peerBytes * (ranks_ - 1), peerBytes}; }

  template <class Visit>
  void forEachPeer(const Burst& burst, size_t peerBytes, const char* activity, const Visit& visit) {
    for (int slot = 0; slot < burst.iterations; ++slot) {
      for (int peer = 0; peer < ranks_; ++peer) {
        if (peer != rank_) visit(layoutOf(slot, peerBytes), peer, iteration_ + slot);
        link_.pulse(true, [&] { return activity; });
      }
    }
  }

  // The steps keep one rank's filling out of another's timing.
  void prepare(const Burst& burst, size_t peerBytes) {
    forEachPeer(burst, peerBytes, "filling its buffers", [&](const Layout& layout, int peer, uint64_t iteration) {
      Pattern(rank_, peer, iteration).fill(sendBuffer_.wordsOf(layout, peer));
      Pattern(peer, rank_, iteration).spoil(receiveBuffer_.wordsOf(layout, peer));
    });
    link_.step();
    link_.lineUp();
  }

  void noteProgress(const Arrival& arrival) {
    if (options_.progressMs == 0) return;
    progress_.add(Clock::now(), std::chrono::milliseconds(options_.progressMs), arrival.bytes);
  }

  // Returns the count of wrong bytes, as do the next two.
  uint64_t reportDamage(const Pattern::Damage& damage, int peer, size_t peerBytes) {
    if (damage.bytes != 0 && !std::exchange(sawDamage_, true)) {
      printError(text("braid bench: rank {} got its first wrong byte from rank {}, at offset {} of {}", rank_, peer,
                      damage.firstOffset, peerBytes));
    }
    return damage.bytes;
  }

  uint64_t runBurst(Proxy& proxy, const Plan& plan, const Burst& burst, size_t peerBytes) {
    const OnArrival onArrival = [&](const Arrival& arrival) { noteProgress(arrival); };
    prepare(burst, peerBytes);
    const auto start = Clock::now();
    for (int slot = 0; slot < burst.iterations; ++slot) proxy.exchange(plan, layoutOf(slot, peerBytes), onArrival);
    link_.step(encode(std::chrono::nanoseconds(Clock::now() - start).count()));

    uint64_t wrongBytes = 0;
    forEachPeer(burst, peerBytes, "checking its buffers", [&](const Layout& layout, int peer, uint64_t iteration) {
      if (!options_.sends(peer)) return;
      const Pattern::Damage damage = Pattern(peer, rank_, iteration).check(receiveBuffer_.wordsOf(layout, peer));
      wrongBytes += reportDamage(damage, peer, peerBytes);
    });
    iteration_ += burst.iterations;
    return wrongBytes;
  }

  // Iterates until --duration is over. Each message is checked and spoiled as it arrives, so the rails never rest.
  uint64_t runSteadily(Proxy& proxy, const Plan& plan, size_t peerBytes) {
    int slot = 0;
    uint64_t wrongBytes = 0;
    const OnArrival onArrival = [&](const Arrival& arrival) {
      noteProgress(arrival);
      const Pattern pattern(arrival.peer, rank_, iteration_ + slot);
      const size_t first = arrival.offset / sizeof(uint64_t);
      // A word that two messages share goes with the second.
      const size_t count = (arrival.offset + arrival.bytes) / sizeof(uint64_t) - first;
      const auto words = receiveBuffer_.wordsOf(layoutOf(slot, peerBytes), arrival.peer).subspan(first, count);
      wrongBytes += reportDamage(pattern.check(words, first), arrival.peer, peerBytes);
      pattern.spoil(words, first);
    };
    prepare({kSteadySlots, true}, peerBytes);
    const auto start = Clock::now();
    for (bool last = false; !last; slot = (slot + 1) % kSteadySlots) {
      // The ranks must agree on the last iteration. They do so while it runs.
      link_.beginStep({});
      proxy.exchange(plan, layoutOf(slot, peerBytes), onArrival);
      last = decode<bool>(link_.endStep());
    }
    link_.step(encode(std::chrono::nanoseconds(Clock::now() - start).count()));
    iteration_ += kSteadySlots;
    return wrongBytes;
  }

  const Options& options_;
  Link& link_;
  int rank_;
  int ranks_;
  Buffer sendBuffer_;
  Buffer receiveBuffer_;
  uint64_t iteration_ = 0;  // counted over the whole run
  bool sawDamage_ = false;
  Progress progress_;
};

}  // namespace

int runRank(const Options& options, int rank, int ranks, Descriptor socket) {
  Link link(std::move(socket), rank, options);
  std::optional<Rank> self;  // outside the try block: after a failure the plugin may still be using the buffers
  try {
    const int status = link.leave(encode(self.emplace(options, link, rank, ranks).run()));
    alarm(static_cast<unsigned>(2 * options.timeoutSeconds) + 1);  // in case the plugin's exit handlers hang
    return status;
  } catch (const std::exception& error) {
    link.fail(error.what());
  }
}

std::optional<std::vector<RailBytes>> parseRailLine(std::string_view line) {
  constexpr std::string_view kLead = "NET/Braid: bytes sent/received:";
  if (!line.starts_with(kLead)) return std::nullopt;
  line.remove_prefix(kLead.size());

  std::vector<RailBytes> rails;
  while (line.starts_with(' ')) {
    const std::string_view entry = line.substr(1, line.find(' ', 1) - 1);
    line.remove_prefix(1 + entry.size());
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos) return std::nullopt;
    RailBytes rail{std::string(entry.substr(0, equals))};
    const auto sent = std::from_chars(entry.begin() + equals + 1, entry.end(), rail.sent);
    if (sent.ec != std::errc() || sent.ptr == entry.end() || *sent.ptr != '/') return std::nullopt;
    const auto received = std::from_chars(sent.ptr + 1, entry.end(), rail.received);
    if (received.ec != std::errc() || received.ptr != entry.end()) return std::nullopt;
    rails.push_back(std::move(rail));
  }
  return rails;
}

}  // namespace braid::bench
