#include "trial.h"

#include <cmath>

#include "bounds.h"
#include "common/text.h"

namespace braid::fabric {
namespace {

using enum Figure::Better;

int iterationsIn(Nanoseconds time, double bound) {
  return std::max(1, static_cast<int>(std::ceil(seconds(time) / bound)));
}

}  // namespace

Setup Trial::setup(int hosts, int ranksPerHost) const {
  Setup made{.network = options.network,
             .workload = {.channels = options.channels, .wholeSlots = options.wholeSlots, .gpu = options.gpu}};
  made.network.hosts = hosts;
  for (int rank = 0; rank < hosts * ranksPerHost; ++rank) made.placement.seats.push_back({rank / ranksPerHost});
  return made;
}

void Trial::build(const Setup& setup) {
  job_.reset();
  cluster_.reset();
  cluster_ =
      std::make_unique<Cluster>(setup.network, setup.placement, side_, options.pollPeriod.value_or(setup.pollPeriod));
  job_ = std::make_unique<Job>(*cluster_, setup.workload);
}

std::vector<Nanoseconds> Trial::run(const char* phase, int iterations) {
  const Workload& workload = job_->workload();
  const bool hasGaps = workload.gap != Nanoseconds{};
  std::vector<Nanoseconds> ends;
  while (std::cmp_less(ends.size(), iterations)) {
    if (hasGaps) cluster_->idle(workload.gap);
    const Nanoseconds offset = ends.empty() ? Nanoseconds{} : ends.back();
    for (const Nanoseconds end : job_->run(hasGaps || !workload.delays.empty() ? 1 : iterations))
      ends.push_back(offset + end);
  }
  if (options.verbose) {
    std::string times;
    for (size_t i = 0; i < ends.size(); ++i) {
      appendItem(times, text("{:.0f}", seconds(i == 0 ? ends[i] : ends[i] - ends[i - 1]) * 1e6), " ");
    }
    std::fputs(
        text("{:10.3f} ms {} iterations took, in us: {}\n", seconds(cluster_->now()) * 1e3, phase, times).c_str(),
        stderr);
  }
  return ends;
}

void Trial::warmUp(double bound) {
  if (options.verbose) std::fputs(text("an iteration takes at least {:.0f} us\n", bound * 1e6).c_str(), stderr);
  const std::vector<Nanoseconds> ends = run("warm-up", iterationsIn(options.warmUp, bound));
  report("first iteration", "% of limit", kHigher, 100 * bound / seconds(ends.front()));
}

void Trial::measure(double bound) {
  const int iterations = iterationsIn(options.timed, bound);
  report("throughput", "% of limit", kHigher, 100 * bound * iterations / seconds(run("timed", iterations).back()));
}

void Trial::report(std::string name, std::string unit, Figure::Better better, double value) {
  figures_.push_back({std::move(name), std::move(unit), better, value});
}

std::vector<Figure> Trial::finish() {
  const sim::NetworkStatistics& statistics = cluster_->network().statistics();
  report("pauses", "", kLower, static_cast<double>(statistics.pauses));
  report("marks", "", kLower, static_cast<double>(statistics.marks));
  report("drops", "", kLower, static_cast<double>(statistics.drops));
  return figures_;
}

}  // namespace braid::fabric
