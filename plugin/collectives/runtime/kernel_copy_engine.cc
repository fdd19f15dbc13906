#include "collectives/runtime/kernel_copy_engine.h"

#include <bit>
#include <mutex>

#include "braid/trigger.h"
#include "collectives/offload/engine.h"

namespace braid::collective {
namespace {

static_assert(ControlBlock::kAbandoned == offload::kAbandoned);

// Up to here, waiting for the workers to ask would take longer than the first peer waits for the others' copies.
constexpr size_t kMostPrefillBytes = 256 << 10;

}  // namespace

// The ring holds more than can be unfinished, so nothing ever waits for room in it.
KernelCopyEngine::KernelCopyEngine(const Cuda& cuda, const Kernels& kernels, PinnedPages& pinned,
                                   const offload::EngineLayout& layout)
    : cuda_(cuda),
      kernels_(kernels),
      layout_(layout),
      control_(pinned.takeFor<ControlBlock>()),
      shift_(std::bit_width(8U * layout.ranks + 32)),
      ring_(pinned.takeFor<CopyCommand>(size_t{1} << shift_)) {}

// If it can, the kernel fills the first slot for each peer unasked.
ServeArguments KernelCopyEngine::argumentsFor(Launch& launch, offload::Slots slots) const {
  ServeArguments arguments{control_, ring_, shift_, reinterpret_cast<uintptr_t>(&launch)};
  std::vector<bool> isFilled(layout_.ranks);
  size_t bytes = 0;
  for (const auto& [sends, peer, data, size] : launch.messages) {
    if (!sends || peer == layout_.rank || isFilled[peer]) continue;
    isFilled[peer] = true;
    if (size == 0) continue;
    const MemoryPiece piece{slots.toSendFrom(layout_, peer, size, 0), data, std::min(size, layout_.passBytes(size))};
    bytes += piece.bytes;
    if (bytes > kMostPrefillBytes || arguments.firstCount == ServeArguments::kMostFirst) {
      arguments.firstCount = 0;
      return arguments;
    }
    arguments.first[arguments.firstCount++] = piece;
  }
  launch.prefilled = true;
  return arguments;
}

void KernelCopyEngine::launch(offload::OffloadCall call, offload::Slots slots, cu::Stream stream,
                              const std::function<void()>& wake) {
  const Capture capture = cuda_.captureOf(stream);
  const auto launch = std::make_shared<Launch>(Launch{std::move(call), capture.graph != nullptr});
  const ServeArguments arguments = argumentsFor(*launch, slots);
  if (launch->captured) {
    cuda_.whenGraphIsGone(capture, [launch, count = callsInGraphs_] { --*count; });
    ++*callsInGraphs_;
  } else {
    while (streamedLaunched_ - streamed_.size() < streamedEnded_) streamed_.pop_front();
    streamed_.push_back(launch);
    ++streamedLaunched_;
  }
  try {
    wake();
    kernels_.serve(arguments, stream);
  } catch (...) {
    if (launch->captured) throw;
    streamed_.pop_back();
    --streamedLaunched_;
    throw;
  }
}

KernelCopyEngine::NextCall KernelCopyEngine::nextCall() const {
  if (streamedEnded_ < streamedLaunched_) return NextCall::kSoon;
  return *callsInGraphs_ != 0 ? NextCall::kAnyTime : NextCall::kAfterWake;
}

const KernelCopyEngine::Launch* KernelCopyEngine::runningLaunch() const {
  return reinterpret_cast<const Launch*>(trigger::look(&control_->doorbell));
}

const offload::OffloadCall* KernelCopyEngine::call(uint64_t number) {
  return ended_ + 1 == number ? runningLaunch() : nullptr;
}

KernelCopyEngine::CopyTicket KernelCopyEngine::copy(std::byte* to, const std::byte* from, size_t bytes) {
  const std::lock_guard lock(ringLock_);
  CopyCommand& command = ring_[commands_ % (uint64_t{1} << shift_)];
  const uint64_t lap = trigger::lapOf(commands_, shift_);
  trigger::note(&command.to, cu::addressOf(to) | lap);
  trigger::note(&command.from, cu::addressOf(from) | lap);
  trigger::note(&command.bytes, bytes | lap);
  return ++commands_;
}

bool KernelCopyEngine::finished(CopyTicket ticket) {
  return ticket == kNoCopy || trigger::look(&control_->done) >= ticket;
}

void KernelCopyEngine::endCall() {
  if (!runningLaunch()->captured) ++streamedEnded_;
  trigger::note(&control_->doorbell, 0);
  ++ended_;
  copy(nullptr, nullptr, 0);
}

}  // namespace braid::collective
