// Times NCCL's all-to-all, each of Braid's and the selector, in turns, so that a disturbance falls on all alike.
#include <algorithm>
#include <cstring>

#include "job_rank.h"

namespace braid::job {
namespace {

constexpr double kSampleUs = 20'000;
constexpr int kMostIterations = 100;
constexpr double kCostlyUs = 200'000;

class Stopwatch {
 public:
  Stopwatch(JobRank& self, ncclComm* nccl, braidComm_t comm) : self_(self), nccl_(nccl), comm_(comm) {}

  // On the slowest rank, which all ranks learn.
  double microseconds(const std::string& name, size_t bytes, int iterations) const {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // until the offload engine's workers rest
    slowest(0);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < iterations; ++i) enqueue(name, bytes);
    self_.wait();
    return slowest(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count()) /
           iterations;
  }

 private:
  void enqueue(const std::string& name, size_t bytes) const {
    braidSchedule_t schedule = nullptr;
    if (name == "nccl") {
      call("ncclAlltoAll", self_.input, self_.output, bytes, kUint8, nccl_, self_.stream);
    } else if (name == "selector") {
      succeed(braidAllToAll(self_.input, self_.output, bytes, kUint8, comm_, self_.stream));
    } else {
      succeed(braidScheduleFind(&schedule, name.c_str(), comm_));
      succeed(braidScheduleRun(schedule, self_.input, self_.output, bytes, kUint8, comm_, self_.stream));
    }
  }

  double slowest(double own) const {
    Bytes bytes(sizeof own);
    std::memcpy(bytes.data(), &own, sizeof own);
    self_.put(self_.input, bytes);
    call("ncclAllGather", self_.input, self_.output, sizeof own, kUint8, nccl_, self_.stream);
    std::vector<double> all(self_.ranks);
    std::memcpy(all.data(), self_.get(self_.output, all.size() * sizeof own).data(), all.size() * sizeof own);
    return std::ranges::max(all);
  }

  JobRank& self_;
  ncclComm* nccl_;
  braidComm_t comm_;
};

}  // namespace

std::string timeAlgorithms(JobRank& self, size_t mostBytesEach) {
  ncclComm* const nccl = self.join();
  braidComm_t comm = nullptr;
  succeed(braidCommCreate(&comm, nccl));
  const Stopwatch stopwatch(self, nccl, comm);
  std::vector<std::string> names{"nccl", "selector", "direct"};
  for (size_t i = 0; braidScheduleName(i, comm) != nullptr; ++i) names.emplace_back(braidScheduleName(i, comm));

  std::string sizes;
  for (size_t bytes = 64; bytes <= mostBytesEach; bytes *= 4) {
    double leastUs = kCostlyUs;
    for (const std::string& name : names) leastUs = std::min(leastUs, stopwatch.microseconds(name, bytes, 1));
    const int iterations = std::clamp(static_cast<int>(kSampleUs / leastUs), 1, kMostIterations);
    std::vector<std::string> samples(names.size());
    for (int round = 0; round < (leastUs < kCostlyUs ? 7 : 1); ++round) {
      for (size_t i = 0; i < names.size(); ++i) {
        appendItem(samples[i], text("{:.1f}", stopwatch.microseconds(names[i], bytes, iterations)));
      }
    }
    std::string row;
    for (size_t i = 0; i < names.size(); ++i) appendItem(row, text("\"{}\": [{}]", names[i], samples[i]));
    appendItem(sizes, text("\"{}\": {{{}}}", bytes, row));
  }
  succeed(braidCommDestroy(comm));
  call("ncclCommDestroy", nccl);
  return "{" + sizes + "}";
}

}  // namespace braid::job
