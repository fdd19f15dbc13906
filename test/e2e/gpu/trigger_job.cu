// trigger-job [TRIGGERS]: 1,024 threads of a GPU push so many triggers (100 million) through one FIFO. Then one thread
// times round trips: it pushes a trigger, and waits until it sees that taken.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>

#include "../../unit/offload/tally.h"

namespace {

using namespace braid;
using Clock = std::chrono::steady_clock;

constexpr uint64_t kBlocks = 8;
constexpr uint64_t kThreads = 128;
constexpr uint64_t kShift = 12;

void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "JobError: %s\n", cudaGetErrorString(result));
  std::_Exit(1);
}

class Pinned final : public offload::PageAllocator {
 public:
  ~Pinned() override {
    for (void* block : blocks_) check(cudaFreeHost(block));
  }

  std::byte* take(size_t bytes) override {
    check(cudaMallocHost(&blocks_.emplace_back(), bytes));
    return static_cast<std::byte*>(std::memset(blocks_.back(), 0, bytes));
  }

 private:
  std::vector<void*> blocks_;
};

__global__ void produce(trigger::Fifo* fifo, uint64_t each, const uint64_t* fault) {
  for (uint64_t i = 0; i < each; ++i) trigger::push(*fifo, {blockIdx.x * blockDim.x + threadIdx.x, i}, fault);
}

__global__ void ping(trigger::Fifo* fifo, uint64_t count, const uint64_t* fault) {
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t pushed = trigger::push(*fifo, {0, i}, fault);
    while (trigger::look(&fifo->progress->taken) < pushed) continue;
  }
}

void pong(offload::TriggerQueue& queue, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    while (!queue.peek()) continue;
    queue.pop();
    queue.release();
  }
}

// The consumer has a thread of its own, since under compute-sanitizer a launch blocks.
double secondsFor(const auto& launch, const auto& consume) {
  const auto start = Clock::now();
  const std::future<void> consumer = std::async(std::launch::async, consume);
  launch();
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  consumer.wait();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const uint64_t producers = kBlocks * kThreads;
  const uint64_t each = ((argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 100'000'000) + producers - 1) / producers;
  const uint64_t trips = each + 1;
  Pinned pinned;
  offload::TriggerQueue queue(pinned, kShift);
  const uint64_t* const fault = pinned.takeFor<uint64_t>();
  const trigger::Fifo end = queue.producersEnd();
  trigger::Fifo* fifo = nullptr;
  check(cudaMalloc(&fifo, sizeof end));
  check(cudaMemcpy(fifo, &end, sizeof end, cudaMemcpyHostToDevice));
  produce<<<1, 1>>>(fifo, 0, fault);  // these load the kernels
  ping<<<1, 1>>>(fifo, 0, fault);

  offload::TriggerTally tally;
  const double seconds = secondsFor([&] { produce<<<kBlocks, kThreads>>>(fifo, each, fault); },
                                    [&] { tally = offload::consume(queue, producers, each, 1 << 20); });
  const double tripSeconds = secondsFor([&] { ping<<<1, 1>>>(fifo, trips, fault); }, [&] { pong(queue, trips); });
  check(cudaFree(fifo));
  std::printf(R"(report: {"triggers": %lu, "wrong": %lu, "laps": %lu, "times_full": %lu, "per_second": %.0f, )"
              R"("round_trip_us": %.2f})"
              "\n",
              producers * each, tally.wrong, producers * each >> kShift, tally.timesFull, producers * each / seconds,
              tripSeconds / trips * 1e6);
  return tally.wrong == 0 ? 0 : 1;
}
