#include "collectives/runtime/bootstrap.h"

#include <algorithm>

#include "common/fingerprint.h"
#include "common/system.h"

namespace braid::collective {
namespace {

constexpr size_t kMostBytesEach = 4096;

uint64_t hostKey(const Environment& environment) {
  const std::string_view given = environment.get("NCCL_HOSTID");
  if (!given.empty()) return fingerprint(given);
  return fingerprint(hostName() + readLine("/proc/sys/kernel/random/boot_id").value_or(""));
}

}  // namespace

std::optional<int> firstToDiffer(const std::vector<RankAnswer>& answers) {
  const auto other =
      std::ranges::find_if(answers, [&](const RankAnswer& answer) { return answer.value != answers[0].value; });
  return other == answers.end() ? std::nullopt : std::optional<int>(other - answers.begin());
}

// The buffer is in host memory, so that ranks can agree even when a GPU is full.
Bootstrap::Bootstrap(const NcclCalls& nccl, const Cuda& cuda, const Environment& environment, bool hasPlugin)
    : nccl_(nccl),
      stream_(cuda),
      pinned_(cuda),
      buffer_(pinned_.take(kMostBytesEach * ranks())),
      own_{.host = hostKey(environment), .hasPlugin = hasPlugin ? 1U : 0U} {
  fillRandom(std::as_writable_bytes(std::span(&own_.nonce, 1)));
}

void Bootstrap::gather(std::span<std::byte> all) {
  std::ranges::copy(all, buffer_);
  nccl_.allGatherInPlace(buffer_, all.size() / ranks(), stream_.get());
  stream_.await("wait for the other ranks");
  std::copy_n(buffer_, all.size(), all.begin());
}

void Bootstrap::connectPairs() {
  std::vector<P2pMessage> messages;
  for (int peer = 0; peer < ranks(); ++peer) {
    if (peer != rank()) messages.insert(messages.end(), {{true, peer, buffer_, 0}, {false, peer, buffer_, 0}});
  }
  nccl_.exchange(messages, stream_.get());
  stream_.await("wait for the other ranks");
}

std::vector<RankAnswer> Bootstrap::agree(const std::function<uint64_t()>& prepare) {
  std::vector<RankAnswer> answers(ranks(), {.mark = 0});
  RankAnswer& own = answers[rank()] = own_;
  std::optional<Error> failure;
  try {
    own.value = prepare();
  } catch (const std::exception& error) {
    failure = Error::from(error);
    own.failed = 1;
  }
  gather(std::as_writable_bytes(std::span(answers)));

  const auto absent =
      std::ranges::find_if(answers, [](const RankAnswer& answer) { return answer.mark != RankAnswer::kMark; });
  if (absent != answers.end()) {
    throw Error(Fault::kUsage, "rank {} did not answer; start all ranks with one Braid and the same settings",
                absent - answers.begin());
  }
  if (failure) throw *failure;
  const auto failed = std::ranges::find(answers, 1, &RankAnswer::failed);
  if (failed == answers.end()) return answers;
  throw Error(Fault::kRemote, "rank {} failed; its own message gives the cause", failed - answers.begin());
}

// By all-gathers, which make NCCL open no connection for each pair. A few targets at a time bound the memory.
void Bootstrap::exchange(std::span<std::byte> shares) {
  const size_t share = shares.size() / ranks();
  const int targetsAtOnce = static_cast<int>(kMostBytesEach / share);
  const std::vector<std::byte> offered(shares.begin(), shares.end());
  for (int first = 0; first < ranks(); first += targetsAtOnce) {
    const size_t row = std::min(targetsAtOnce, ranks() - first) * share;
    std::vector<std::byte> all(row * ranks());
    std::copy_n(&offered[first * share], row, &all[rank() * row]);
    gather(all);
    if (rank() < first || rank() >= first + targetsAtOnce) continue;
    for (int peer = 0; peer < ranks(); ++peer) {
      std::copy_n(&all[peer * row + (rank() - first) * share], share, &shares[peer * share]);
    }
  }
}

}  // namespace braid::collective
