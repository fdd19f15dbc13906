#include "collectives/runtime/runtime.h"

#include <algorithm>

#include "collectives/runtime/library_log.h"
#include "common/fingerprint.h"

namespace braid::collective {

Error settingsDiffer() { return Error(Fault::kUsage, "the ranks differ in their BRAID_* settings; give all the same"); }

Runtime::Runtime(std::shared_ptr<CommState> commState, const Environment& environment)
    : commState_(std::move(commState)) {
  const gpu::InContext current = commState_->inContext();
  bootstrap_ = std::make_unique<Bootstrap>(nccl(), commState_->cuda(), environment, loadedNetPlugin() != nullptr);
}

Runtime::~Runtime() {
  const gpu::InContext current = commState_->inContext();
  if (offload_ && offload_->hasFailed()) abort();  // or its kernels would wait for ever
  commState_->awaitAll();
  offload_.reset();
  scratch_.reset();
  kernels_.reset();
  bootstrap_.reset();
}

Partitions Runtime::agreeOnPolicy(const std::function<const Policy&()>& readPolicy) {
  const gpu::InContext current = commState_->inContext();
  std::optional<int> partitionSize;
  const std::vector<RankAnswer> answers = bootstrap_->agree([&] {
    kernels_ = Kernels::of(commState_->cuda(), nccl().device());
    const Policy& policy = readPolicy();
    partitionSize = policy.tuning.partitionSize;
    return fingerprint(text("{} {}", BRAID_VERSION, policy.digest()));
  });
  commState_->setWorld(answers[0].nonce);
  const auto lacking = std::ranges::find(answers, 0, &RankAnswer::hasPlugin);
  if (const std::optional<int> other = firstToDiffer(answers)) {
    libraryLog().warnOnce(
        text("ranks 0 and {} differ in Braid's version, BRAID_ALLTOALL, BRAID_SCHEDULES, BRAID_PROFILE, "
             "BRAID_PARTITION_SIZE, "
             "BRAID_SCRATCH_KB or BRAID_OFFLOAD_SLOT_KB, so all-to-all stays with NCCL; give all ranks the same",
             *other));
    ranksDiffer_ = true;
    noOffload_ = noScratch_ = settingsDiffer();
  } else if (lacking != answers.end()) {
    lacksPlugin_ = true;
    noOffload_ = Error(Fault::kUsage,
                       "the offload engine needs Braid's net plugin, which rank {} lacks; set NCCL_NET_PLUGIN=braid",
                       lacking - answers.begin());
  }
  if (partitionSize) return Partitions::inRuns(nccl().ranks(), *partitionSize);
  std::vector<uint64_t> hosts(answers.size());
  std::ranges::transform(answers, hosts.begin(), &RankAnswer::host);
  return Partitions(hosts);
}

GpuOffload& Runtime::startOffload(const offload::EngineLayout& layout, PlanePlace place) {
  if (offload_) return *offload_;
  if (noOffload_) throw Error(*noOffload_);
  const gpu::InContext current = commState_->inContext();
  const auto isAborted = [this] { return aborted_ || commState_->isAborted(); };
  try {
    offload_ = std::make_unique<GpuOffload>(GpuOffload::Parts{*commState_, *kernels_, *bootstrap_, isAborted},
                                            *loadedNetPlugin(), layout, place);
  } catch (const Error& error) {
    noOffload_ = error;
    throw;
  }
  return *offload_;
}

std::byte* Runtime::takeScratch(size_t bytes) {
  if (scratch_) return scratch_->data();
  if (noScratch_) throw Error(*noScratch_);
  const gpu::InContext current = commState_->inContext();
  try {
    bootstrap_->agree([&] {
      scratch_ = std::make_unique<GpuBlock>(commState_->cuda(), bytes);
      return 0;
    });
  } catch (const Error& error) {
    scratch_.reset();
    noScratch_ = Error(error.fault(), "cannot take {} KiB of scratch on every GPU: {}; lower BRAID_SCRATCH_KB",
                       bytes >> 10, error.what());
    throw Error(*noScratch_);
  }
  return scratch_->data();
}

}  // namespace braid::collective
