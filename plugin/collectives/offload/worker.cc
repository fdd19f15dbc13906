#include "collectives/offload/worker.h"

#include <algorithm>

namespace braid::offload {
namespace {

using trigger::Kind;

constexpr uint64_t kGpuFifoShift = 12;
constexpr uint64_t kHostFifoShift = 8;

std::vector<PeerChannel> channelsOf(const EngineState& state, int index) {
  const EngineLayout& layout = state.layout;
  std::vector<PeerChannel> channels;
  for (int distance = index + 1; distance <= layout.ranks; distance += layout.workers) {
    channels.emplace_back(state.group, state.signals, state.rings, layout.rank,
                          (layout.rank + distance) % layout.ranks);
  }
  return channels;
}

struct Fields {
  explicit Fields(trigger::Trigger packed)
      : kind(static_cast<Kind>(packed.first >> trigger::kKindShift)),
        peer(static_cast<int>(packed.first >> trigger::kPeerShift & trigger::kBadPeer)),
        to{windowAt(packed.first, trigger::kTargetShift), packed.first % trigger::kOffsets},
        from{windowAt(packed.first, trigger::kSourceShift), packed.second % trigger::kOffsets},
        bytes(packed.second >> trigger::kBytesShift),
        word(to.offset),
        value(packed.second) {}

  static uint32_t windowAt(uint64_t first, int shift) { return (first >> shift) % trigger::kWindows; }

  Kind kind;
  int peer;
  NumberedAddress to;
  NumberedAddress from;
  uint64_t bytes;
  uint64_t word;
  uint64_t value;
};

}  // namespace

OffloadWorker::OffloadWorker(EngineState& state, int index, PageAllocator& shared, PageAllocator& own)
    : state_(state),
      channels_(channelsOf(state, index)),
      exchange_(state.layout, state.slots, state.copyEngine, channels_),
      fromGpu_{{shared, kGpuFifoShift}},
      fromHost_{{own, kHostFifoShift}} {}

bool OffloadWorker::step() {
  bool moved = runCall();
  moved |= exchange_.acknowledge();
  moved |= runTriggers();
  for (PeerChannel& channel : channels_) moved |= channel.progress(RingReader::kCallsHeld + state_.mostPostponed);
  return moved;
}

bool OffloadWorker::isIdle() const { return !inCall_ && std::ranges::all_of(channels_, &PeerChannel::isIdle); }

bool OffloadWorker::hasBulk() const { return std::ranges::any_of(channels_, &PeerChannel::hasPayloads); }

void OffloadWorker::leave() {
  if (!fromGpu_.queue.peek() && !fromHost_.queue.peek()) std::ranges::for_each(channels_, &PeerChannel::leave);
}

bool OffloadWorker::isClosed() const { return std::ranges::all_of(channels_, &PeerChannel::isClosed); }

bool OffloadWorker::hasPutsInFlight() const { return std::ranges::any_of(channels_, &PeerChannel::hasPutsInFlight); }

bool OffloadWorker::isOverdue(std::optional<Time>& since) const {
  const Time now = state_.clock.now();
  if (!since) since = now;
  return now - *since > state_.layout.timeout;
}

bool OffloadWorker::runCall() {
  if (!inCall_) {
    const OffloadCall* const call = state_.copyEngine.call(callsBegun_ + 1);
    if (call == nullptr) return false;
    exchange_.begin(*call);
    ++callsBegun_;
    isBesideNccl_ = call->isBesideNccl;
    inCall_ = true;
  }
  const bool moved = exchange_.advance();
  inCall_ = !exchange_.isDone();
  if (!inCall_ && ++state_.sharesDone == callsBegun_ * state_.layout.workers) state_.copyEngine.endCall();
  if (moved || !inCall_) {
    stalledSince_.reset();
    return true;
  }
  if (!isOverdue(stalledSince_)) return false;
  // As in NCCL, only the job knows how long is too long.
  state_.log.warn("offloaded call {} of rank {} has waited {:g} s for {}, and goes on waiting", callsBegun_,
                  state_.layout.rank, timeoutSeconds(), exchange_.describeWait());
  stalledSince_ = Time::max();
  return false;
}

// The host's triggers come after all that the GPU had given before them.
bool OffloadWorker::runTriggers() {
  if (fromHost_.queue.taken() == hostUpTo_ && fromHost_.queue.peek()) {
    hostUpTo_ = fromHost_.queue.given();
    gpuFirstUpTo_ = fromGpu_.queue.given();
  }
  const bool moved = serve(fromGpu_, fromGpu_.queue.capacity()) != 0;
  if (moved) fromHost_.blockedSince.reset();
  if (fromGpu_.queue.taken() >= gpuFirstUpTo_)
    return serve(fromHost_, hostUpTo_ - fromHost_.queue.taken()) != 0 || moved;
  if (fromGpu_.blockedSince || !isOverdue(fromHost_.blockedSince)) return moved;
  throw Error(Fault::kSystem, "a kernel has stopped in the middle of a call to Braid; look for its CUDA error");
}

uint64_t OffloadWorker::serve(Source& source, uint64_t most) {
  uint64_t served = 0;
  for (; served < most; ++served) {
    const std::optional<trigger::Trigger> trigger = source.queue.peek();
    if (!trigger) break;
    if (const PeerChannel* const awaited = execute(source, *trigger)) {
      awaited->throwIfSendsFailed();
      if (!isOverdue(source.blockedSince)) break;
      throw Error(Fault::kRemote, "rank {} has taken no put for {:g} s; check it, or raise BRAID_OFFLOAD_TIMEOUT_MS",
                  awaited->peer(), timeoutSeconds());
    }
    source.blockedSince.reset();
    source.queue.pop();
  }
  if (served != 0) source.queue.release();
  return served;
}

const PeerChannel* OffloadWorker::execute(Source& source, trigger::Trigger trigger) {
  const EngineLayout& layout = state_.layout;
  const Fields fields(trigger);
  if (fields.kind == Kind::kQuiet) return awaitQuiet(source);
  const size_t place = (fields.peer - layout.rank - 1 + layout.ranks) % layout.ranks / layout.workers;
  if (place >= channels_.size() || channels_[place].peer() != fields.peer ||
      (fields.kind != Kind::kPut && fields.word > kBarrierWord)) {
    throw Error(Fault::kUsage, "a kernel gave a rank, window, offset or signal that is out of range; mend its call");
  }
  PeerChannel& channel = channels_[place];
  if (fields.kind == Kind::kWaiting) {
    answerWaiter(channel, fields.word, fields.value, fields.from.number != 0);
    return nullptr;
  }
  if (!channel.isOpen()) {
    if (!channel.peerHasLeft()) channel.throwIfSendsFailed();
    if (fields.kind == Kind::kPut) channel.throwIfPeerIsGone();
    return nullptr;  // a peer that has left waits for no signal
  }
  if (!channel.hasRoom()) return &channel;
  if (fields.kind == Kind::kPut) {
    const rma::WindowAddress from = state_.windows.resolve(fields.from, fields.bytes, layout.rank);
    channel.put(state_.windows.resolve(fields.to, fields.bytes, fields.peer), from, fields.bytes);
  } else {
    channel.signal(fields.word, fields.value);
  }
  return nullptr;
}

const PeerChannel* OffloadWorker::awaitQuiet(Source& source) {
  if (source.quiet.empty()) std::ranges::transform(channels_, std::back_inserter(source.quiet), &PeerChannel::mark);
  for (size_t i = 0; i < channels_.size(); ++i) {
    if (!channels_[i].isQuiet(source.quiet[i])) return &channels_[i];
  }
  source.quiet.clear();
  source.queue.confirmQuiet();
  return nullptr;
}

void OffloadWorker::answerWaiter(const PeerChannel& channel, uint64_t word, uint64_t value, bool overdue) const {
  if (channel.word(word) >= value) return;
  channel.throwIfPeerIsGone();
  if (!overdue) return;
  throw Error(
      Fault::kRemote,
      "signal {} of rank {} is still {} after {:g} s, not {}; check that rank, or raise BRAID_OFFLOAD_TIMEOUT_MS", word,
      channel.peer(), channel.word(word), timeoutSeconds(), value);
}

}  // namespace braid::offload
