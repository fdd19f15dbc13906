#include "collective/servant.h"

#include <bit>
#include <mutex>

#include "braid/trigger.h"

namespace braid::collective {
namespace {

// Up to here, waiting for the workers to ask would take longer than the first peer waits for the others' copies.
constexpr size_t kMostPrefillBytes = 256 << 10;

}  // namespace

// The ring holds more than can be unfinished, so nothing ever waits for room in it.
Servant::Servant(const Cuda& cuda, const Kernels& kernels, PinnedPages& pinned, const offload::Layout& layout,
                 std::byte* planes)
    : cuda_(cuda),
      kernels_(kernels),
      layout_(layout),
      planes_(planes),
      board_(pinned.takeFor<Board>()),
      shift_(std::bit_width(4U * layout.ranks + 32)),
      ring_(pinned.takeFor<Command>(size_t{1} << shift_)) {
  cuda.check(cuda.eventCreate(&lastCall_, cu::kEventWithoutTiming), "create an event");
}

Orders Servant::ordersFor(Launch& launch) const {
  Orders orders{board_, ring_, shift_, reinterpret_cast<uintptr_t>(&launch)};
  size_t bytes = 0;
  for (int peer = 0; peer < layout_.ranks; ++peer) {
    const std::span<const std::byte> block = launch.byPeer[peer].sent;
    if (peer == layout_.rank || block.empty()) continue;
    const Piece piece{planes_ + layout_.sendSlot(peer, 0), block.data(), std::min(block.size(), layout_.slotBytes)};
    bytes += piece.bytes;
    if (bytes > kMostPrefillBytes || orders.firstCount == orders.first.size()) {
      orders.firstCount = 0;
      return orders;
    }
    orders.first[orders.firstCount++] = piece;
  }
  launch.prefilled = true;
  return orders;
}

void Servant::launch(offload::Call call, cu::Stream stream, const std::function<void()>& wake) {
  const Capture capture = cuda_.captureOf(stream);
  const auto launch = std::make_shared<Launch>(Launch{std::move(call), capture.graph != nullptr});
  const Orders orders = ordersFor(*launch);
  // In a graph, the event must stand for the one outside it.
  const unsigned flags = launch->captured ? cu::kExternalEvent : 0;
  cuda_.check(cuda_.streamWaitEvent(stream, lastCall_, flags), "wait for the last offloaded call");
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
  cuda_.check(cuda_.eventRecordWithFlags(lastCall_, stream, flags), "mark the end of an offloaded call");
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
