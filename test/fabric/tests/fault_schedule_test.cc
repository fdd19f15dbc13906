// Seeded schedules of faults. Whatever happens, each message must arrive once and whole, and nothing else be written.
// Each signal must count once, and come after its data.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "host_pair.h"
#include "one_sided_traffic.h"
#include "seeded.h"
#include "socket_faults.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

const SettingChoices kFaultSettings{
    {"BRAID_LANES", {"1", "2", "4"}},
    {"BRAID_WEIGHTS", {"nominal", "equal"}},
    {"BRAID_BORROW", {"off", "near", "all"}},
    {"BRAID_GROUPS", {"off", "1"}},
    {"BRAID_SLICING", {"off"}},
    {"BRAID_BATCH", {"1", "32"}},
    {"NCCL_IB_ADAPTIVE_ROUTING", {"1"}},
    {"NCCL_IB_TIMEOUT", {"8", "14"}},
    {"BRAID_TRANSPORT", {"verbs", "tcp"}},
    {"BRAID_STAGING_DELAY_MS", {"0", "0", "0", "200"}},
};

class FaultSchedule {
 public:
  explicit FaultSchedule(uint64_t seed) : options_(drawOptions(seed)), pair_(options_), random_(pair_.random()) {}

  const std::string& log() const { return pair_.log; }

  void runOneSided() {
    faultsLeft_ = random_.oneIn(2) ? random_.between(1, 4) : 0;
    OneSidedTraffic traffic(pair_, options_.gpuMemory, has("tcp") ? 0 : static_cast<int>(random_.below(options_.nics)));
    const auto until = [&](auto step) { pair_.runUntil([&] { return strikeNowAndThen(), (traffic.*step)(); }, 200s); };
    until(&OneSidedTraffic::connect);
    connected_ = true;
    faultsLeft_ = random_.between(1, 6);
    until(&OneSidedTraffic::isOver);
    for (const auto& [time, undo] : std::exchange(endings_, {})) undo();
    traffic.finish();
    pair_.finish();
  }

  void run() {
    pair_.staging.hasRoomForContext = !random_.oneIn(8);
    faultsLeft_ = random_.oneIn(2) ? random_.between(1, 4) : 0;
    for (size_t left = random_.between(1, 3); left > 0; --left) connect();
    connected_ = true;
    faultsLeft_ = random_.between(1, 6);
    closesEarly_ = random_.oneIn(3);
    pair_.runUntil([&] { return advance(); }, 200s);
    for (const auto& [time, undo] : std::exchange(endings_, {})) undo();
    pair_.finish();
  }

 private:
  static HostPair::Options drawOptions(uint64_t seed) {
    Random random(~seed);
    const bool gpu = random.oneIn(3);
    return {.seed = seed,
            .nics = static_cast<int>(random.between(1, HostPair::kMostNics)),
            .nicsPerRootPort = static_cast<int>(random.between(1, 3)),
            .bitsPerSecond = random.oneIn(2) ? 0.2e9 : 25e9,
            .variables = drawSettings(random, kFaultSettings),
            .gpuMemory = {gpu && !random.oneIn(4), gpu && !random.oneIn(4)},
            .longestStep = std::chrono::microseconds(random.between(2'000, 10'000))};
  }

  bool has(const char* transport) const {
    const auto found = options_.variables.find("BRAID_TRANSPORT");
    return found != options_.variables.end() && found->second == transport;
  }

  void connect() {
    const size_t largest = random_.oneIn(6) ? Pool::kSlotBytes : size_t{random_.oneIn(2) ? 40U : 12U} << 10;
    const int primary = has("tcp") ? 0 : static_cast<int>(random_.below(options_.nics));
    pair_.connect(static_cast<int>(random_.below(2)), {random_.between(1, 5), 0, largest, random_.between(8, 24)},
                  primary, [&] { strikeNowAndThen(); });
  }

  // Faults come in handshakes and while messages move, and soon after each other, so that they meet replays.
  void strikeNowAndThen() {
    while (!endings_.empty() && endings_.begin()->first <= pair_.now()) endings_.extract(endings_.begin()).mapped()();
    if (faultsLeft_ != 0 && random_.oneIn(12)) {
      --faultsLeft_;
      strike();
    }
  }

  bool advance() {
    strikeNowAndThen();
    bool over = true;
    for (Flow& flow : pair_.flows()) {
      for (Flow::End* end : {&flow.in, &flow.out}) {
        if (closesEarly_ && flow.isDone(*end)) closeEarly(*end);
        over &= flow.isDone(*end) || end->memory == nullptr;
      }
    }
    return over;
  }

  void closeEarly(Flow::End& end) {
    if (end.connection == nullptr || pair_.stopped[end.rank]) return;
    if (closing_.insert(&end).second && random_.oneIn(3)) strike();
    if (!pair_.stopped[end.rank]) pair_.close(end);
  }

  // From 20 us to 3 s, and most often long enough to be noticed.
  void endLater(std::function<void()> undo) {
    const double seconds =
        random_.oneIn(3) ? 20e-6 * std::pow(1e4, random_.fraction()) : 0.1 * std::pow(30, random_.fraction());
    endings_.emplace(pair_.now() + fromSeconds(seconds), std::move(undo));
  }

  void strike() {
    const size_t kind = random_.below(12);
    if (kind == 0) return stopRank();
    if (has("tcp") || kind == 1) return strikeStream();
    const int host = static_cast<int>(random_.below(2));
    const bool all = random_.oneIn(4);
    const int chosen = static_cast<int>(random_.below(options_.nics));
    for (int nic = 0; nic < options_.nics; ++nic) {
      if (all || nic == chosen) strikeNic({host, nic}, kind);
    }
  }

  void stopRank() {
    bool& stopped = pair_.stopped[random_.below(2)];
    stopped = everStopped_ = true;
    endLater([&stopped] { stopped = false; });
  }

  // Only the kernel would end a handshake on a deaf stream, so those are spared: they come after the first fault.
  void strikeStream() {
    const std::vector<int> streams = listStreams();
    if (streams.empty()) return;
    const bool deafens = has("tcp") && !everStopped_ && !std::exchange(struckStream_, true) && connected_ &&
                         closing_.empty() && !random_.oneIn(3);
    for (size_t left = deafens ? random_.between(1, 4) : 1; left > 0; --left) {
      (deafens ? deafenStream : resetStream)(streams[random_.below(streams.size())]);
    }
  }

  void strikeNic(sim::NicId nic, size_t kind) {
    sim::Network& network = pair_.network();
    const auto during = [&](auto set) {
      set(true);
      endLater([set] { set(false); });
    };
    if (kind <= 3) return during([&network, nic](bool on) { network.setLink(nic, !on); });
    if (kind <= 6)
      return during([&network, nic, kind](bool on) { network.setLoss(nic, on && kind != 4, on && kind != 5); });
    if (kind <= 8) return during([&network, nic](bool on) { network.holdArrivals(nic, on); });
    if (kind == 9) return during([&network, nic](bool on) { network.setPaused(nic, on); });
    if (kind == 10) {
      const int slots = static_cast<int>(random_.below(5));
      return during([&network, nic, slots](bool on) { network.moveGid(nic, on ? -1 : slots); });
    }
    if (!has("verbs")) network.failNic(nic);
  }

  const HostPair::Options options_;
  HostPair pair_;
  Random& random_;
  size_t faultsLeft_ = 0;
  bool connected_ = false;
  bool closesEarly_ = false;
  bool everStopped_ = false;
  bool struckStream_ = false;
  std::multimap<Nanoseconds, std::function<void()>> endings_;
  std::set<const Flow::End*> closing_;
};

// A GID moves while its queue pair connects, and a receiver closes long after its last acknowledgement was lost.
TEST(FaultSchedules, ThatAreRareEndWellToo) {
  for (const uint64_t seed : {6236, 19274, 39893}) {
    FaultSchedule schedule(seed);
    EXPECT_NO_THROW(schedule.run()) << seed << "\n" << schedule.log();
  }
}

// One host's NIC dies in a handshake's first round, and the other's in its second.
TEST(FaultSchedules, InWhichTwoNicsDieInOneHandshakeEndWell) {
  for (const uint64_t seed : {10195, 52278, 72093}) {
    FaultSchedule schedule(seed);
    EXPECT_NO_THROW(schedule.runOneSided()) << seed << "\n" << schedule.log();
  }
}

void runSchedules(void (FaultSchedule::*run)(), uint64_t usualCount) {
  const uint64_t first = numberFrom("FAULT_FIRST_SEED", 1);
  const uint64_t count = seedsFrom("FAULT_SEEDS", usualCount);
  const size_t descriptors = countDescriptors();
  std::map<std::string, uint64_t> seen{{"routes fenced", 0}, {"goes over TCP", 0}, {"is back", 0}};
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < 5; ++seed) {
    {
      FaultSchedule schedule(seed);
      try {
        (schedule.*run)();
      } catch (const std::exception& caught) {
        ++failures;
        ADD_FAILURE() << caught.what() << "\nrepeat with FAULT_SEEDS=1 FAULT_FIRST_SEED=" << seed << "\n"
                      << schedule.log();
      }
      for (auto& [words, schedules] : seen) schedules += schedule.log().find(words) != std::string::npos ? 1 : 0;
    }
    ASSERT_EQ(countDescriptors(), descriptors) << "after seed " << seed;
  }
  for (const auto& [words, schedules] : seen) {
    std::printf("%s: in %lu of %lu schedules\n", words.c_str(), schedules, count);
    EXPECT_GE(schedules, count / 100) << "the faults are too mild";
  }
}

TEST(FaultSchedules, DeliverEachByteOnceAndLeaveNothingBehind) { runSchedules(&FaultSchedule::run, FAULT_SEEDS); }

TEST(FaultSchedules, KeepEachSignalBehindItsDataAndEachSumExact) {
  runSchedules(&FaultSchedule::runOneSided, FAULT_SEEDS / 3);
}

}  // namespace
}  // namespace braid::fabric
