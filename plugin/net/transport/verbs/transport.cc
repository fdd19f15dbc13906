#include "net/transport/verbs/transport.h"

#include <algorithm>

#include "common/error.h"

namespace braid::verbs {
namespace {

// One control write in so many asks for a completion, to free the send queue.
constexpr uint32_t kControlSignalPeriod = VerbsLane::kControlWrites / 2;
constexpr uint32_t kWatchedWrites = 8;

// Sets all that a driver reads of a write. Clearing the other three quarters of a request would cost more than that.
void prepareWrite(ibv_send_wr& request, ibv_sge* source, uint64_t target, uint32_t key) {
  request.wr_id = 0;
  request.next = nullptr;
  request.sg_list = source;
  request.num_sge = source != nullptr ? 1 : 0;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = 0;
  request.imm_data = 0;
  request.wr.rdma.remote_addr = target;
  request.wr.rdma.rkey = key;
}

ibv_send_wr emptyWrite(const VerbsLane& lane) {
  ibv_send_wr write{};
  prepareWrite(write, nullptr, lane.peerScratch.address, lane.peerScratch.key);
  return write;
}

void addImmediate(ibv_send_wr& write, Immediate immediate) {
  write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  write.imm_data = immediate.encode();
}

[[noreturn, gnu::noinline]] void throwStray() {
  throw Error(Fault::kRemote, "the peer sent something that has no place on this lane");
}

uint32_t adaptiveThreshold(const Port& port, const NcclSettings& nccl) {
  const bool adaptive = nccl.adaptiveRouting < 0 ? port.rail.link == Link::kInfiniBand : nccl.adaptiveRouting != 0;
  return adaptive ? static_cast<uint32_t>(nccl.adaptiveThreshold) : UINT32_MAX;
}

}  // namespace

VerbsTransport::VerbsTransport(uint32_t route, const Port& port, std::string label, uint32_t batch,
                               const NcclSettings& nccl, const PostedBuffers* posted, EventQueue& events,
                               EventLoop& loop)
    : Transport(route, {.sliceCost = std::chrono::microseconds(1),
                        .batch = batch,
                        .lanesShareWire = true,
                        .acksWholePosts = true,
                        .needsLink = true,
                        .takesWrites = true}),
      nic_(*port.nic),
      label_(std::move(label)),
      adaptiveAbove_(adaptiveThreshold(port, nccl)),
      buffers_(posted),
      events_(events),
      loop_(loop) {}

// Sending.

bool VerbsTransport::hasRoom() const {
  return std::ranges::all_of(inboxes_, [](const auto& inbox) { return inbox.queue.hasRoom(); });
}

// The slices become one post list, with one doorbell and one completion.
[[gnu::flatten]] void VerbsTransport::post(uint32_t index, std::span<const Slice> slices) {
  std::array<ibv_send_wr, kMaxBatch * VerbsLane::kRequestsPerSlice> list;
  std::array<ibv_sge, kMaxBatch> sources;
  ibv_send_wr* end = list.data();
  ibv_sge* source = sources.data();
  const auto append = [&](ibv_sge* from, uint64_t target, uint32_t key) -> ibv_send_wr& {
    prepareWrite(*end, from, target, key);
    end->next = end + 1;
    return *end++;
  };
  VerbsLane& lane = *lanes_[index];
  const auto appendEmpty = [&]() -> ibv_send_wr& {
    return append(nullptr, lane.peerScratch.address, lane.peerScratch.key);
  };
  for (const Slice& slice : slices) {
    const Message& message = *slice.message;
    // The position goes first, so that a slice either counts whole at the receiver or not at all.
    if (Immediate::needsPosition(slice)) addImmediate(appendEmpty(), Immediate::ofPosition(slice));
    // A NIC knows a bounce buffer by the GPU's addresses.
    *source = {reinterpret_cast<uintptr_t>(message.data) + slice.offset, slice.length,
               message.memory->localKeys[route_]};
    if (slice.length != 0) append(source++, message.cts.address + slice.offset, message.cts.keys[route_]);
    // Switches spread the packets of a plain write over many paths, but not those of a write with an immediate.
    if (slice.length == 0 || slice.length > adaptiveAbove_) appendEmpty();
    addImmediate(end[-1], Immediate::ofSlice(slice));
  }
  end[-1].next = nullptr;
  inFlight_ += slices.size();
  // Every request of the list reserves a completion, since a failing queue pair completes the unsignalled ones too.
  submit(lane, list.front(), end[-1], {static_cast<uint16_t>(end - list.data()), static_cast<uint16_t>(slices.size())});
}

// A request that the NIC refuses is as good as lost: the route is quiesced, and it goes again on another.
void VerbsTransport::submit(VerbsLane& lane, ibv_send_wr& first, ibv_send_wr& last, WrCookie cookie) {
  lane.unsignalledTail = cookie.reserved == 0;
  if (cookie.reserved != 0) {
    last.wr_id = std::bit_cast<uint64_t>(cookie);
    last.send_flags |= IBV_SEND_SIGNALED;
    lane.queuePair.completions->reserveSends(lane.queuePair.member, cookie.reserved);
  }
  ibv_send_wr* bad = nullptr;
  if (const int code = lane.postFailed ? 0 : ibv_post_send(lane.queuePair.get(), &first, &bad)) [[unlikely]] {
    lane.postFailed = true;
    fail(text("cannot post a send on {}: {}", nic_.name(), describeErrno(code)));
  }
}

bool VerbsTransport::submitControl(ibv_send_wr& write) {
  VerbsLane& lane = *lanes_[0];
  if (lane.controlOut == VerbsLane::kControlWrites) return false;
  ++lane.controlOut;
  WrCookie cookie{};
  if (++lane.controlSent % kControlSignalPeriod == 0) {
    cookie = {.reserved = 1, .controlSignals = 1};
  } else if (watchedWrites_ != 0) [[unlikely]] {
    --watchedWrites_;
    cookie.reserved = lane.queuePair.completions->hasRoom() ? 1 : 0;
  }
  submit(lane, write, write, cookie);
  return true;
}

bool VerbsTransport::sendImmediate(Immediate immediate) {
  ibv_send_wr write = emptyWrite(*lanes_[0]);
  addImmediate(write, immediate);
  return submitControl(write);
}

// A ping goes on every lane that is waiting. It also goes on one idle lane, to test the route with no queue ahead.
bool VerbsTransport::sendControl(ControlMessage message) {
  if (message.kind != ControlMessage::kPing) {
    hasControlOut_ = true;
    return sendImmediate(Immediate::ofControl(message));
  }
  bool hasIdle = false;
  for (const auto& lane : std::span(lanes_).first(kMaxLanesPerRoute)) {
    if (lane && (lane->queuePair.member.reserved != 0 || lane->unsignalledTail || !std::exchange(hasIdle, true)))
      ping(*lane);
  }
  return true;
}

// An empty write that gets through behind a lost packet also has that packet sent again at once.
void VerbsTransport::ping(VerbsLane& lane) {
  if (lane.pingsOut == VerbsLane::kPings || !lane.queuePair.completions->hasRoom()) return;
  ++lane.pingsOut;
  ibv_send_wr write = emptyWrite(lane);
  submit(lane, write, write, {.reserved = 1, .pings = 1});
}

Credit VerbsTransport::sendCredit(Credit credit) {
  credit = std::min(credit, kMaxCredit);
  if (!sendImmediate(Immediate::ofCredit(credit))) return 0;
  if (isSender()) ungranted_ += credit;
  return credit;
}

// A completion does not prove that a write has reached GPU memory. A read through the same NIC does, because PCIe
// keeps it behind earlier writes.
bool VerbsTransport::flush(const std::byte* data, const Memory& memory) {
  if (!unflushed_ || !lanes_[kFlushLane] || !has(memory.keyed, route_)) return false;
  unflushed_ = false;
  ibv_sge sink = nic_.scratchPiece(1);
  ibv_send_wr read{.sg_list = &sink, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  read.wr.rdma = {reinterpret_cast<uintptr_t>(data), memory.remoteKeys[route_]};
  submit(*lanes_[kFlushLane], read, read, {.reserved = 1});
  return true;
}

// CTS messages.

[[gnu::flatten]] Sequence VerbsTransport::sendCts(Sequence first, bool /*urgent*/) {
  const Sequence end = buffers_->next;
  if (end - first != 1) return sendSeveralCts(end - std::min<Sequence>(end - first, kMaxMessages), end);
  return writeCts(first, 1) ? end : first;
}

// This takes one write, or two where the ring wraps.
[[gnu::flatten]] Sequence VerbsTransport::sendSeveralCts(Sequence first, Sequence end) {
  while (first != end) {
    const uint32_t count = std::min<Sequence>(end - first, kMaxMessages - first % kMaxMessages);
    if (!writeCts(first, count)) break;
    first += count;
  }
  return first;
}

bool VerbsTransport::writeCts(Sequence first, uint32_t count) {
  VerbsLane& lane = *lanes_[0];
  const uint32_t slot = first % kMaxMessages;
  CtsEntry* const entries = &(*lane.ring)[slot];
  for (uint32_t i = 0; i < count; ++i) entries[i].store(first + i, buffers_->ctsFor(first + i));
  ibv_sge source{reinterpret_cast<uintptr_t>(entries), static_cast<uint32_t>(count * sizeof(CtsEntry)),
                 lane.ringRegion->lkey};
  ibv_send_wr write;
  prepareWrite(write, &source, lane.peerRing.address + slot * sizeof(CtsEntry), lane.peerRing.key);
  return submitControl(write);
}

[[gnu::flatten]] Sequence VerbsTransport::receiveCts(Sequence next, Sequence limit, CtsTable& table) {
  CtsRing& ring = *lanes_[0]->ring;
  while (next != limit && ring[next % kMaxMessages].load(next, table[next % kMaxMessages])) ++next;
  return next;
}

void VerbsTransport::updateCts(Sequence buffer, Cts& cts) {
  Cts newer;
  if ((*lanes_[0]->ring)[buffer % kMaxMessages].load(buffer, newer) && (newer.keyed & ~cts.keyed) != 0) cts = newer;
}

// Polling.

// A sender that awaits nothing leaves the queues to other connections, which sort for it too.
[[gnu::flatten]] void VerbsTransport::poll(Completions& completions) {
  for (CompletionQueue::Inbox& inbox : inboxes_) {
    const bool awaits = !isSender() || inFlight_ != 0 || ungranted_ != 0;
    if ((awaits || inbox.hasNews.load(std::memory_order_relaxed)) && inbox.queue.poll(inbox, taken_))
      report(completions);
  }
}

void VerbsTransport::catchUp() {
  for (CompletionQueue::Inbox& inbox : inboxes_) inbox.queue.catchUp();
}

void VerbsTransport::collect(Completions& completions) {
  for (CompletionQueue::Inbox& inbox : inboxes_) {
    if (inbox.queue.collect(inbox, taken_)) report(completions);
  }
}

[[gnu::flatten]] void VerbsTransport::report(Completions& completions) {
  for (const WorkCompletion& completion : taken_) {
    if (completion.kind == WorkCompletion::kSent) {
      onSent(completion.lane, std::bit_cast<WrCookie>(completion.value), completions);
    } else if (completion.kind == WorkCompletion::kImmediate) {
      onImmediate(completion.lane, Immediate::decode(completion.value), completions);
    } else {
      onError(completion);
    }
  }
}

void VerbsTransport::onSent(uint8_t index, WrCookie cookie, Completions& completions) {
  VerbsLane& lane = *lanes_[index];
  lane.queuePair.completions->releaseSends(lane.queuePair.member, cookie.reserved);
  ++lane.acknowledged;
  lane.controlOut -= cookie.controlSignals * kControlSignalPeriod;
  lane.pingsOut -= cookie.pings;
  inFlight_ -= cookie.slices;
  if (cookie.slices != 0) {
    completions.push_back({.kind = Completion::kDelivered, .route = route_, .lane = index, .count = cookie.slices});
  } else if (index == kFlushLane) {
    for (int flush = 0; flush < cookie.reserved; ++flush) completions.push_back({Completion::kFlushed, route_});
  }
}

void VerbsTransport::onImmediate(uint8_t index, Immediate immediate, Completions& completions) {
  if (index == kFlushLane || (isSender() && immediate.kind != Immediate::kOther)) throwStray();
  if (immediate.kind == Immediate::kOther) return onOther(index, immediate, completions);
  std::optional<Immediate>& position = lanes_[index]->position;
  if (immediate.kind == Immediate::kPosition) {
    position = immediate;
    return;
  }
  const bool whole = immediate.kind == Immediate::kWhole;
  completions.push_back({.kind = Completion::kArrived,
                         .route = route_,
                         .last = whole || (position && position->flag()),
                         .scheduled = (immediate.body & Immediate::kScheduled) != 0,
                         .backlogged = immediate.flag(),
                         .count = immediate.length(),
                         .buffer = immediate.slot(),
                         .offset = whole      ? 0
                                   : position ? position->offset()
                                              : Completion::kUnknownOffset});
  position.reset();
  ++arrivals_[index];
  unflushed_ = true;
}

void VerbsTransport::onOther(uint8_t index, Immediate immediate, Completions& completions) {
  if (immediate.isOfWrite()) {
    if (isSender()) throwStray();
    completions.push_back(
        {.kind = Completion::kWritten, .route = route_, .count = immediate.length(), .buffer = immediate.slot()});
    ++arrivals_[index];
    unflushed_ = true;
    return;
  }
  if (immediate.flag()) {
    events_.push(ControlArrived{ControlMessage::decode(immediate.body), route_});
    return;
  }
  if (isSender()) {
    if (immediate.body > ungranted_) throw Error(Fault::kRemote, "the peer granted credit that was not asked for");
    ungranted_ -= immediate.body;
  }
  completions.push_back({.kind = Completion::kCredit, .route = route_, .count = immediate.body});
}

// Failures, and the coming and going of lanes.

void VerbsTransport::onError(const WorkCompletion& failed) {
  if (failed.kind == WorkCompletion::kStray) throwStray();
  if (lanes_[failed.lane]->queuePair.isStopped()) return;
  const auto describe = [&] { return nic_.describe(failed.status(), failed.vendorError()); };
  // These fail for what the request asked, so no other lane would do better.
  constexpr std::array kFatal{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR,
                              IBV_WC_REM_ACCESS_ERR};
  if (std::ranges::count(kFatal, failed.status()) != 0)
    throw Error(Fault::kRemote, "route {} failed: {}", label_, describe());
  if (!failed_) fail(describe());  // the flushed requests that follow are not worth describing
}

// One lane that fails takes its whole route, so the first lane stands for all.
void VerbsTransport::fail(std::string why) {
  if (!std::exchange(failed_, true)) events_.push(LaneFailed{{route_, 0, generation_}, std::move(why)});
}

// Control writes bring no completion as a rule, so this pings behind them. A buffer that is filled has had its CTS.
// A comm that is slow enough to be watched will be again, so its next few writes are signalled, and need no ping.
AckProgress VerbsTransport::progress() {
  watchedWrites_ = kWatchedWrites;
  if (nic_.failed() || std::ranges::any_of(inboxes_, [](const auto& inbox) { return inbox.queue.broken(); }))
    fail(text("{} has failed; see the kernel's log", nic_.name()));
  const bool isInDoubt = isSender() || hasControlOut_ || buffers_->oldest != buffers_->next;
  AckProgress progress;
  for (uint32_t index = 0; index < lanes_.size(); ++index) {
    VerbsLane* const lane = lanes_[index].get();
    if (lane == nullptr) continue;
    if (lane->unsignalledTail && isInDoubt) ping(*lane);
    if (index == 0) hasControlOut_ &= lane->unsignalledTail;
    progress.lanes[index] = {lane->acknowledged, lane->queuePair.member.reserved != 0};
    if (index != kFlushLane) progress.fromPeer += lane->acknowledged;
  }
  return progress;
}

void VerbsTransport::attach(const LaneId& id, std::unique_ptr<Lane> lane, Completions& completions) {
  replaceLane(id.lane, std::unique_ptr<VerbsLane>(static_cast<VerbsLane*>(lane.release())), completions);
  if (id.lane != 0) return;
  if (lanes_[0]->loopback) replaceLane(kFlushLane, std::move(lanes_[0]->loopback), completions);
  generation_ = id.generation;
  failed_ = false;
  inFlight_ = ungranted_ = 0;
}

void VerbsTransport::replaceLane(uint32_t index, std::unique_ptr<VerbsLane> lane, Completions& completions) {
  if (lanes_[index]) {
    lanes_[index]->queuePair.stop();
    collect(completions);
  }
  lanes_[index].swap(lane);
  QueuePair& queuePair = lanes_[index]->queuePair;
  CompletionQueue& queue = *queuePair.completions;
  const auto known = std::ranges::find_if(inboxes_, [&](const auto& inbox) { return &inbox.queue == &queue; });
  queue.redirect(queuePair.member, known != inboxes_.end() ? *known : inboxes_.emplace_front(queue, &events_), index);
  inboxes_.remove_if([&](const auto& inbox) {
    return std::ranges::none_of(lanes_,
                                [&](const auto& held) { return held && held->queuePair.member.inbox == &inbox; });
  });
}

void VerbsTransport::quiesce(Completions& completions) {
  for (const auto& lane : lanes_) {
    if (lane) lane->queuePair.stop();
  }
  collect(completions);
  inboxes_.clear();
  VerbsLanes stopped;
  for (auto& lane : lanes_) {
    if (lane) stopped.push_back(std::move(lane));
  }
  discard(std::move(stopped), loop_);
}

void VerbsTransport::halt() {
  for (auto& lane : lanes_) lane.reset();
  inboxes_.clear();
}

}  // namespace braid::verbs
