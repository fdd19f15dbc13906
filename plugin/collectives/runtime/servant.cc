#include "collectives/runtime/servant.h"

#include <bit>
#include <mutex>

#include "braid/trigger.h"
#include "collectives/offload/engine.h"

namespace braid::collective {
namespace {

static_assert(Board::kAbandoned == offload::kAbandoned);

// Up to here, waiting for the workers to ask would take longer than the first peer waits for the others' copies.
constexpr size_t kMostPrefillBytes = 256 << 10;

}  // namespace

// The ring holds more than can be unfinished, so nothing ever waits for room in it.
Servant::Servant(const Cuda& cuda, const Kernels& kernels, PinnedPages& pinned, const offload::Layout& layout)
    : cuda_(cuda),
      kernels_(kernels),
      layout_(layout),
      board_(pinned.takeFor<Board>()),
      shift_(std::bit_width(8U * layout.ranks + 32)),
      ring_(pinned.takeFor<Command>(size_t{1} << shift_)) {}

// If it can, the kernel fills the first slot for each peer unasked.
Orders Servant::ordersFor(Launch& launch, offload::Slots slots) const {
  Orders orders{board_, ring_, shift_, reinterpret_cast<uintptr_t>(&launch)};
  std::vector<bool> isFilled(layout_.ranks);
  size_t bytes = 0;
  for (const auto& [sends, peer, data, size] : launch.messages) {
    if (!sends || peer == layout_.rank || isFilled[peer]) continue;
    isFilled[peer] = true;
    if (size == 0) continue;
    const Piece piece{slots.toSendFrom(layout_, peer, size, 0), data, std::min(size, layout_.passBytes(size))};
    bytes += piece.bytes;
    if (bytes > kMostPrefillBytes || orders.firstCount == Orders::kMostFirst) {
      orders.firstCount = 0;
      return orders;
    }
    orders.first[orders.firstCount++] = piece;
  }
  launch.prefilled = true;
  return orders;
}

void Servant::launch(offload::Call call, offload::Slots slots, cu::Stream stream, const std::function<void()>& wake) {
  const Capture capture = cuda_.captureOf(stream);
  const auto launch = std::make_shared<Launch>(Launch{std::move(call), capture.graph != nullptr});
  const Orders orders = ordersFor(*launch, slots);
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
    kernels_.serve(orders, stream);
  } catch (...) {
    if (launch->captured) throw;
    streamed_.pop_back();
    --streamedLaunched_;
    throw;
  }
}

Servant::Outlook Servant::outlook() const {
  if (streamedEnded_ < streamedLaunched_) return Outlook::kSoon;
  return *callsInGraphs_ != 0 ? Outlook::kAnyTime : Outlook::kAfterWake;
}

const Servant::Launch* Servant::ringing() const {
  return reinterpret_cast<const Launch*>(trigger::look(&board_->bell));
}

const offload::Call* Servant::call(uint64_t number) { return ended_ + 1 == number ? ringing() : nullptr; }

Servant::Ticket Servant::copy(std::byte* to, const std::byte* from, size_t bytes) {
  const std::lock_guard lock(ringLock_);
  Command& command = ring_[commands_ % (uint64_t{1} << shift_)];
  const uint64_t lap = trigger::lapOf(commands_, shift_);
  trigger::note(&command.to, cu::addressOf(to) | lap);
  trigger::note(&command.from, cu::addressOf(from) | lap);
  trigger::note(&command.bytes, bytes | lap);
  return ++commands_;
}

bool Servant::finished(Ticket ticket) { return ticket == kNoCopy || trigger::look(&board_->done) >= ticket; }

void Servant::endCall() {
  if (!ringing()->captured) ++streamedEnded_;
  trigger::note(&board_->bell, 0);
  ++ended_;
  copy(nullptr, nullptr, 0);
}

}  // namespace braid::collective
