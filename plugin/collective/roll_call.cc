#include "collective/roll_call.h"

#include <algorithm>

#include "base/fingerprint.h"
#include "base/system.h"

namespace braid::collective {
namespace {

uint64_t hostKey(const Environment& environment) {
  const std::string_view given = environment.get("NCCL_HOSTID");
  if (!given.empty()) return fingerprint(given);
  return fingerprint(hostName() + readLine("/proc/sys/kernel/random/boot_id").value_or(""));
}

}  // namespace

RollCall::RollCall(const NcclCalls& nccl, const Cuda& cuda, Scratch& scratch, const Environment& environment)
    : nccl_(nccl), cuda_(cuda), scratch_(scratch), host_(hostKey(environment)) {}

void RollCall::gather(std::span<std::byte> all) {
  const OwnStream stream(cuda_);
  const std::unique_ptr<Scratch, void (*)(Scratch*)> held(&scratch_, [](Scratch* scratch) { scratch->release(); });
  std::byte* const onGpu = scratch_.acquire(all.size(), stream.get());
  stream.upload(onGpu, all);
  nccl_.allGatherInPlace(onGpu, all.size() / ranks(), stream.get());
  stream.download(all, onGpu);
}

std::vector<Answer> RollCall::agree(const std::function<uint64_t()>& prepare) {
  std::vector<Answer> answers(ranks(), {.mark = 0});
  Answer& own = answers[rank()] = {.host = host_};
  std::optional<Error> failure;
  try {
    own.value = prepare();
  } catch (const std::exception& error) {
    failure = Error::from(error);
    own.failed = 1;
  }
  gather(std::as_writable_bytes(std::span(answers)));

  const auto absent = std::ranges::find_if(answers, [](const Answer& answer) { return answer.mark != Answer::kMark; });
  if (absent != answers.end()) {
    throw Error(Fault::kUsage, "rank {} did not answer; every rank must make this call, and outside any ncclGroupStart",
                absent - answers.begin());
  }
  if (failure) throw *failure;
  const auto failed = std::ranges::find(answers, 1, &Answer::failed);
  if (failed == answers.end()) return answers;
  throw Error(Fault::kRemote, "rank {} failed; its own message gives the cause", failed - answers.begin());
}

// By all-gathers, which make NCCL open no connection for each pair. A few targets at a time bound the memory.
void RollCall::trade(std::span<std::byte> shares) {
  constexpr int kTargetsAtOnce = 32;
  const size_t share = shares.size() / ranks();
  const std::vector<std::byte> offered(shares.begin(), shares.end());
  for (int first = 0; first < ranks(); first += kTargetsAtOnce) {
    const size_t row = std::min(kTargetsAtOnce, ranks() - first) * share;
    std::vector<std::byte> all(row * ranks());
    std::copy_n(&offered[first * share], row, &all[rank() * row]);
    gather(all);
    if (rank() < first || rank() >= first + kTargetsAtOnce) continue;
    for (int peer = 0; peer < ranks(); ++peer) {
      std::copy_n(&all[peer * row + (rank() - first) * share], share, &shares[peer * share]);
    }
  }
}

}  // namespace braid::collective
