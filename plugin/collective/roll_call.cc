#include "collective/roll_call.h"

#include <algorithm>

#include "base/fingerprint.h"
#include "base/system.h"

namespace braid::collective {
namespace {

// A stream apart from the caller's, with the scratch held for it.
class Errand {
 public:
  Errand(const Cuda& cuda, Scratch& scratch) : cuda_(cuda), scratch_(scratch) {
    cuda.check(cuda.streamCreate(&stream_, cu::kStreamNonBlocking), "create a stream");
  }
  ~Errand() {
    scratch_.release();
    cuda_.streamDestroy(stream_);
  }
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;

  cu::Stream stream() const { return stream_; }

 private:
  const Cuda& cuda_;
  Scratch& scratch_;
  cu::Stream stream_ = nullptr;
};

}  // namespace

uint64_t hostKey(const Environment& environment) {
  const std::string_view given = environment.get("NCCL_HOSTID");
  if (!given.empty()) return fingerprint(given);
  return fingerprint(hostName() + readLine("/proc/sys/kernel/random/boot_id").value_or(""));
}

std::vector<Answer> callRoll(const Answer& own, const NcclCalls& nccl, const Cuda& cuda, Scratch& scratch) {
  std::vector<Answer> answers(nccl.ranks(), {.mark = 0});
  answers[nccl.rank()] = own;
  const size_t bytes = answers.size() * sizeof(Answer);

  const Errand errand(cuda, scratch);
  std::byte* const all = scratch.acquire(bytes, errand.stream());
  cuda.check(cuda.copyToDevice(cu::addressOf(all), answers.data(), bytes, errand.stream()), "copy to the GPU");
  nccl.allGatherInPlace(all, sizeof(Answer), errand.stream());
  // First, since a copy to pageable memory would hold the driver's lock while it waited for the other ranks.
  cuda.check(cuda.streamSynchronize(errand.stream()), "wait for the other ranks");
  cuda.check(cuda.copyToHost(answers.data(), cu::addressOf(all), bytes, errand.stream()), "copy from the GPU");
  cuda.check(cuda.streamSynchronize(errand.stream()), "copy from the GPU");

  const auto absent = std::ranges::find_if(answers, [](const Answer& answer) { return answer.mark != Answer::kMark; });
  if (absent != answers.end()) {
    throw Error(Fault::kUsage, "rank {} did not answer; every rank must make this call, and outside any ncclGroupStart",
                absent - answers.begin());
  }
  return answers;
}

}  // namespace braid::collective
