#include "cli/bench/rank.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "cli/bench/offload_exchanger.h"
#include "cli/bench/one_sided_exchanger.h"
#include "cli/bench/plugin_setup.h"
#include "cli/bench/proxy_exchanger.h"
#include "cli/bench/schedule.h"
#include "cli/bench/stress.h"
#include "cli/shared/nccl_conf.h"
#include "cli/shared/process.h"
#include "cli/shared/text.h"

namespace braid::bench {
namespace {

// The parts of the buffers that --duration uses in turn. With two, one iteration's bytes never pass for the next's.
constexpr int kSteadySlots = 2;

class MappedBuffer {
 public:
  explicit MappedBuffer(size_t bytes)
      : size_(bytes), data_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ != MAP_FAILED) return;
    throw std::runtime_error(text("cannot allocate {} bytes: {}; lower -e", bytes, std::strerror(errno)));
  }
  MappedBuffer(const MappedBuffer&) = delete;
  MappedBuffer& operator=(const MappedBuffer&) = delete;
  ~MappedBuffer() { munmap(data_, size_); }

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(data_), size_}; }
  std::span<uint64_t> wordsOf(const BufferLayout& layout, int peer) const {
    return {static_cast<uint64_t*>(data_) + layout.offsetOf(peer) / sizeof(uint64_t),
            layout.peerBytes / sizeof(uint64_t)};
  }

 private:
  size_t size_;
  void* data_;
};

size_t bufferBytes(const BenchOptions& options, int ranks) {
  size_t bytes = 1;
  if (options.stress) return bytes;  // it has its own
  for (const size_t peerBytes : sweep(options, ranks)) {
    if (options.durationSeconds > 0) bytes = std::max(bytes, kSteadySlots * peerBytes * (ranks - 1));
    for (const Burst& burst : makeBursts(options, ranks, peerBytes)) {
      bytes = std::max(bytes, burst.iterations * peerBytes * (ranks - 1));
    }
  }
  return bytes;
}

// A schedule has one buffer for all its needs, since it may send from where it has received.
size_t bufferBytes(const BenchOptions& options, const LoadedSchedule& schedule, int rank) {
  size_t bytes = 1;
  for (const size_t peerBytes : schedule.sweep(options)) {
    const ScheduleRun part(options, schedule.rankPlans[rank], peerBytes);
    for (const Burst& burst : makeBursts(options, schedule.geometry().ranks, peerBytes)) {
      bytes = std::max(bytes, part.bytesFor(burst.iterations));
    }
  }
  return bytes;
}

class BenchRank {
 public:
  BenchRank(const BenchOptions& options, CoordinatorClient& coordinator, int rank, int ranks)
      : options_(options),
        coordinator_(coordinator),
        rank_(rank),
        ranks_(ranks),
        schedule_(options.schedule.empty() ? nullptr : std::make_unique<LoadedSchedule>(options.schedule, ranks)),
        sendBuffer_(schedule_ ? bufferBytes(options, *schedule_, rank) : bufferBytes(options, ranks)),
        receiveBuffer_(schedule_ ? 1 : sendBuffer_.bytes().size()) {}

  RankTotals run() {
    coordinator_.announce("loading and initialising the plugin");
    const std::shared_ptr<PluginLog> log = PluginLog::install(rank_);
    driver::NetClient plugin = loadPlugin(options_);
    const std::vector<PluginDevice> devices = openDevices(plugin, options_.fuse);
    RankInfo info = describeRank(options_, plugin, devices);
    if (schedule_) info.sharedOptions += text(" --schedule {} (digest {:016x})", schedule_->name, schedule_->digest);
    if (options_.engine == kOffloadEngine) {
      info.sharedOptions +=
          text(" BRAID_OFFLOAD_SLOT_KB={}", OffloadExchanger::layoutFor(rank_, ranks_).slotBytes >> 10);
    }
    const int channels = decode<int>(coordinator_.step(encode(info)));

    exchanger_ = makeExchanger(plugin, channels, devices);
    Exchanger& exchanger = *exchanger_;
    exchanger.connect(sendBuffer_.bytes(), (schedule_ ? sendBuffer_ : receiveBuffer_).bytes());
    for (const size_t peerBytes : schedule_ ? schedule_->sweep(options_) : sweep(options_, ranks_)) {
      coordinator_.announce(text("running size {}", peerBytes * ranks_));
      const ExchangePlan plan = makePlan(options_, rank_, ranks_, channels, peerBytes);
      exchanger.hintTraffic(plan);
      uint64_t wrongBytes = 0;
      const uint64_t sentBefore = exchanger.messagesSent();
      for (const Burst& burst : makeBursts(options_, ranks_, peerBytes)) {
        wrongBytes += schedule_         ? scheduleBurst(burst, peerBytes)
                      : options_.stress ? stressBurst(burst, peerBytes)
                                        : runBurst(exchanger, plan, burst, peerBytes);
        if (!burst.timed) exchanger.takeWaits();
      }
      if (options_.durationSeconds > 0) wrongBytes += runSteadily(exchanger, plan, peerBytes);
      const uint64_t messagesEach = (exchanger.messagesSent() - sentBefore) / (options_.warmups + options_.iterations);
      coordinator_.step(encode(RankResult{wrongBytes, exchanger.takeWaits(), messagesEach}));
    }
    exchanger.close();
    coordinator_.announce("finalising the plugin");
    require(plugin.finalize(), "finalize");
    return {exchanger.messagesSent(), exchanger.bytesByDevice(), log->rails(), std::move(progress_),
            exchanger.connectTime().count()};
  }

 private:
  std::unique_ptr<Exchanger> makeExchanger(driver::NetClient& plugin, int channels,
                                           const std::vector<PluginDevice>& devices) {
    if (options_.engine == kOffloadEngine)
      return std::make_unique<OffloadExchanger>(options_, plugin, coordinator_, rank_, ranks_);
    if (options_.engine == kOneSidedEngine)
      return std::make_unique<OneSidedExchanger>(options_, plugin, coordinator_, rank_, ranks_);
    const int reach = options_.sends(rank_) ? ranks_ : 1;  // two ranks that only receive need no connection
    return std::make_unique<ProxyExchanger>(plugin, coordinator_, rank_, ranks_, reach, channels, devices);
  }

  BufferLayout layoutOf(int slot, size_t peerBytes) const {
    return {rank_, slot * peerBytes * (ranks_ - 1), peerBytes};
  }

  template <class Visit>
  void forEachPeer(const Burst& burst, size_t peerBytes, const char* activity, const Visit& visit) {
    for (int slot = 0; slot < burst.iterations; ++slot) {
      for (int peer = 0; peer < ranks_; ++peer) {
        if (peer != rank_) visit(layoutOf(slot, peerBytes), peer, iteration_ + slot);
        coordinator_.heartbeat(true, [&] { return activity; });
      }
    }
  }

  // The steps keep one rank's filling out of another's timing.
  void time(const auto& work) {
    coordinator_.step();
    coordinator_.spinBarrier();
    const auto start = Clock::now();
    work();
    coordinator_.step(encode(std::chrono::nanoseconds(Clock::now() - start).count()));
  }

  void prepare(const Burst& burst, size_t peerBytes) {
    forEachPeer(burst, peerBytes, "filling its buffers", [&](const BufferLayout& layout, int peer, uint64_t iteration) {
      DataPattern(rank_, peer, iteration).fill(sendBuffer_.wordsOf(layout, peer));
      DataPattern(peer, rank_, iteration).poison(receiveBuffer_.wordsOf(layout, peer));
    });
  }

  void noteProgress(const CompletedReceive& arrival) {
    if (options_.progressMs == 0) return;
    progress_.add(Clock::now(), std::chrono::milliseconds(options_.progressMs), arrival.bytes);
  }

  // Returns the count of wrong bytes, as do the next four.
  uint64_t reportMismatch(const DataPattern::Mismatch& mismatch, int peer, size_t peerBytes) {
    if (mismatch.bytes != 0 && !std::exchange(sawMismatch_, true)) {
      printError(text("braid bench: rank {} got its first wrong byte from rank {}, at offset {} of {}", rank_, peer,
                      mismatch.firstOffset, peerBytes));
    }
    return mismatch.bytes;
  }

  uint64_t runBurst(Exchanger& exchanger, const ExchangePlan& plan, const Burst& burst, size_t peerBytes) {
    const OnArrival onArrival = [&](const CompletedReceive& arrival) { noteProgress(arrival); };
    prepare(burst, peerBytes);
    time([&] {
      for (int slot = 0; slot < burst.iterations; ++slot)
        exchanger.exchange(plan, layoutOf(slot, peerBytes), onArrival);
    });

    uint64_t wrongBytes = 0;
    forEachPeer(burst, peerBytes, "checking its buffers",
                [&](const BufferLayout& layout, int peer, uint64_t iteration) {
                  if (!options_.sends(peer)) return;
                  const DataPattern::Mismatch mismatch =
                      DataPattern(peer, rank_, iteration).check(receiveBuffer_.wordsOf(layout, peer));
                  wrongBytes += reportMismatch(mismatch, peer, peerBytes);
                });
    iteration_ += burst.iterations;
    return wrongBytes;
  }

  uint64_t scheduleBurst(const Burst& burst, size_t peerBytes) {
    const ScheduleRun part(options_, schedule_->rankPlans[rank_], peerBytes);
    const std::span<std::byte> memory = sendBuffer_.bytes();
    const OnArrival onArrival = [&](const CompletedReceive& arrival) { noteProgress(arrival); };
    for (int slot = 0; slot < burst.iterations; ++slot) {
      part.prepare(memory, slot, iteration_ + slot);
      coordinator_.heartbeat(true, [] { return "filling its buffers"; });
    }
    auto& proxy = dynamic_cast<ProxyExchanger&>(*exchanger_);
    time([&] {
      for (int slot = 0; slot < burst.iterations; ++slot) part.run(memory, slot, proxy, onArrival);
    });

    uint64_t wrongBytes = 0;
    for (int slot = 0; slot < burst.iterations; ++slot) {
      const DataPattern::Mismatch mismatch = part.check(memory, slot, iteration_++);
      if (mismatch.bytes != 0 && !std::exchange(sawMismatch_, true)) {
        printError(text("braid bench: rank {} got its first wrong byte at offset {} of its output", rank_,
                        mismatch.firstOffset));
      }
      wrongBytes += mismatch.bytes;
      coordinator_.heartbeat(true, [] { return "checking its buffers"; });
    }
    return wrongBytes;
  }

  uint64_t stressBurst(const Burst& burst, size_t peerBytes) {
    Stress stress(rank_, ranks_, peerBytes);
    uint64_t wrongBytes = 0;
    time([&] {
      for (int call = 0; call < burst.iterations; ++call, ++iteration_) {
        std::this_thread::sleep_for(stress.delayBefore(iteration_));
        dynamic_cast<OffloadExchanger&>(*exchanger_).run(stress.prepare(iteration_));
        for (int peer = 0; peer < ranks_; ++peer) wrongBytes += reportMismatch(stress.check(peer), peer, peerBytes);
      }
    });
    return wrongBytes;
  }

  // Iterates until --duration is over. Each message is checked and spoiled as it arrives, so the rails never rest.
  uint64_t runSteadily(Exchanger& exchanger, const ExchangePlan& plan, size_t peerBytes) {
    int slot = 0;
    uint64_t wrongBytes = 0;
    const OnArrival onArrival = [&](const CompletedReceive& arrival) {
      noteProgress(arrival);
      const DataPattern pattern(arrival.peer, rank_, iteration_ + slot);
      const size_t first = arrival.offset / sizeof(uint64_t);
      // A word that two messages share goes with the second.
      const size_t count = (arrival.offset + arrival.bytes) / sizeof(uint64_t) - first;
      const auto words = receiveBuffer_.wordsOf(layoutOf(slot, peerBytes), arrival.peer).subspan(first, count);
      wrongBytes += reportMismatch(pattern.check(words, first), arrival.peer, peerBytes);
      pattern.poison(words, first);
    };
    prepare({kSteadySlots, true}, peerBytes);
    time([&] {
      for (bool last = false; !last; slot = (slot + 1) % kSteadySlots) {
        // The ranks must agree on the last iteration. They do so while it runs.
        coordinator_.beginStep({});
        exchanger.exchange(plan, layoutOf(slot, peerBytes), onArrival);
        last = decode<bool>(coordinator_.endStep());
      }
    });
    iteration_ += kSteadySlots;
    return wrongBytes;
  }

  const BenchOptions& options_;
  CoordinatorClient& coordinator_;
  int rank_;
  int ranks_;
  std::unique_ptr<LoadedSchedule> schedule_;
  MappedBuffer sendBuffer_;
  MappedBuffer receiveBuffer_;
  std::unique_ptr<Exchanger> exchanger_;
  uint64_t iteration_ = 0;  // counted over the whole run
  bool sawMismatch_ = false;
  ReceiveSamples progress_;
};

}  // namespace

void RankCommand::execute(int rank, int ranks, const Descriptor& socket) const {
  std::vector<std::string> words = arguments;
  words.insert(words.end(), {"--as-rank", std::to_string(rank), std::to_string(ranks), std::to_string(socket.get())});
  Environment::Variables own = environment;
  own["RANK"] = std::to_string(rank);  // for `braid top` and traces
  for (const RankSetting& setting : settings) {
    if (setting.rank == rank) own[setting.name] = setting.value;
  }
  std::vector<std::string> variables;
  for (const auto& [name, value] : own) variables.push_back(text("{}={}", name, value));

  fcntl(socket.get(), F_SETFD, 0);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // whatever a plugin prints must stay out of the report
  // By its real name, which is the one that ps and top then show; by the link if a rebuild has removed the file.
  std::error_code ignored;
  for (const auto& path : {std::filesystem::read_symlink("/proc/self/exe", ignored), {"/proc/self/exe"}}) {
    execve(path.c_str(), pointersTo(words).data(), pointersTo(variables).data());
  }
  printError(text("braid bench: cannot start rank {}: {}", rank, std::strerror(errno)));
  _exit(1);
}

int runRank(const BenchOptions& options, int rank, int ranks, Descriptor socket) {
  loadNcclConfs();  // here and not in the command, since each host has its own
  CoordinatorClient coordinator(std::move(socket), rank, options);
  std::optional<BenchRank> self;  // outside the try block: after a failure the plugin may still be using the buffers
  try {
    const int status = coordinator.leave(encode(self.emplace(options, coordinator, rank, ranks).run()));
    alarm(static_cast<unsigned>(2 * options.timeoutSeconds) + 1);  // in case the plugin's exit handlers hang
    return status;
  } catch (const std::exception& error) {
    coordinator.fail(error.what());
  }
}

}  // namespace braid::bench
