#include "cli/tune/race.h"

#include "cli/tune/statistics.h"

namespace braid::tune {
namespace {

using tuner::Choice;

constexpr double kSampleUs = 3000;
constexpr int kMostIterations = 40;
constexpr double kCheapUs = 10'000;
constexpr int kRoundsForStragglers = 3;
constexpr double kContends = 1.5;               // times the leader's time
constexpr double kChannelsPay = 1.04;           // less than this is noise, and NCCL's count stays
constexpr uint64_t kLeastForChannel = 8 << 10;  // NCCL gives no channel fewer bytes

// A method with NCCL's count of channels, and with others.
struct Entrant {
  const Runner& better() const {
    const auto rival = std::ranges::min_element(rivals, {}, &Runner::us);
    return rival != rivals.end() && rival->us() * kChannelsPay < usual.us() ? *rival : usual;
  }

  Runner usual;
  std::vector<Runner> rivals;
};

double leadOf(const std::vector<Entrant>& entrants) {
  double lead = entrants.front().better().us();
  for (const Entrant& entrant : entrants) lead = std::min(lead, entrant.better().us());
  return lead;
}

// Doubles the channels for as long as that helps. One sample is too little to tell which was the best.
std::vector<Runner> findRivals(Stand& stand, tuner::Op op, uint64_t bytes, tuner::Method method) {
  std::vector<Runner> rivals;
  if (!method.takesChannels() || bytes <= kLeastForChannel) return rivals;
  for (int channels = 1; channels <= tuner::kMostChannels && channels * kLeastForChannel <= bytes; channels *= 2) {
    Runner runner(stand, {op, bytes, Choice{method, channels}});
    if (!rivals.empty() && runner.us() * kChannelsPay > rivals.back().us()) break;
    rivals.push_back(std::move(runner));
  }
  return rivals;
}

}  // namespace

Runner::Runner(Stand& stand, const Trial& trial, int stretch) : stand_(&stand), trial_(trial), stretch_(stretch) {
  runOnce();
  if (trial_.iterations == 1) return;
  samples_.clear();  // that one only showed how many iterations make a sample
  runOnce();
}

void Runner::runOnce() {
  samples_.push_back(stand_->time(trial_));
  const double fitting = std::min<double>(kSampleUs / std::ranges::min(samples_), kMostIterations);
  trial_.iterations = static_cast<int>(std::max(stretch_ * fitting, 1.0));
}

double Runner::us() const { return median(samples_); }
double Runner::slowestUs() const { return std::ranges::max(samples_); }

std::vector<Result> race(Stand& stand, tuner::Op op, uint64_t bytes, std::span<const tuner::Method> methods,
                         int rounds) {
  std::vector<Entrant> entrants;
  for (const tuner::Method method : methods) entrants.push_back({{stand, {op, bytes, Choice{method}}}});
  for (Entrant& entrant : entrants) {
    if (entrant.usual.us() < std::max(kCheapUs, kContends * leadOf(entrants))) {
      entrant.rivals = findRivals(stand, op, bytes, entrant.usual.choice()->method);
    }
  }
  for (int round = 1; round < rounds; ++round) {
    const double limit = std::max(kContends * leadOf(entrants), round < kRoundsForStragglers ? kCheapUs : 0);
    for (Entrant& entrant : entrants) {
      if (entrant.usual.us() < limit) entrant.usual.runOnce();
      for (Runner& rival : entrant.rivals) {
        if (rival.us() < limit) rival.runOnce();
      }
    }
  }
  std::vector<Result> results;
  results.reserve(entrants.size());
  for (const Entrant& entrant : entrants) results.push_back({*entrant.better().choice(), entrant.better().us()});
  return results;
}

double timeAlone(Stand& stand, tuner::Op op, uint64_t bytes, int rounds) {
  Runner runner(stand, {op, bytes});
  for (int round = 1; round < rounds; ++round) runner.runOnce();
  return runner.us();
}

}  // namespace braid::tune
