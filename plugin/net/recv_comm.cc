#include "net/recv_comm.h"

#include <algorithm>

#include "common/tags.h"

namespace braid {

RecvComm::RecvComm(const std::shared_ptr<Connection>& connection, const Settings& settings, const Clock& clock,
                   Log& /*log*/, telemetry::Publisher& publisher)
    : Comm("connection from " + connection->peer, connection, clock, publisher),
      routes_(*connection, &posted_),
      manager_(routes_, *connection, completions_, settings),
      outbound_(routes_[0].shared->rate.rail()),
      ctsBatch_(routes_[0].transport->traits.batch),
      hasSeveralRoutes_(!std::has_single_bit(routes_.main())),
      takesEager_(routes_[0].transport->traits.eagerBytes != 0),
      inbound_(routes_.size()) {
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    if (CreditScheduler* credit = routes_[route].shared->credit)
      inbound_[route].account = std::make_unique<CreditScheduler::Account>(*credit, connection->subject.peer.process);
  }
}

// Posting buffers.

Request* RecvComm::receive(std::span<const ReceiveBuffer> buffers, void* const* profilerParents) {
  return call([&]() -> Request* {
    if (receives_.exhausted() || posted_.next - posted_.oldest + buffers.size() > kMaxMessages) return nullptr;
    Receive& receive = receives_.take();
    receive.count = receive.unfilled = buffers.size();
    if (recorder_.watchesNext()) [[unlikely]]
      watchReceive(receive, buffers, profilerParents);
    for (uint32_t position = 0; position < buffers.size(); ++position) post(buffers[position], receive, position);
    if (ctsIsDue()) sendCts(ctsIsUrgent_);
    return &receive;
  });
}

void RecvComm::watchReceive(Receive& receive, std::span<const ReceiveBuffer> buffers, void* const* profilerParents) {
  std::array<telemetry::MessageInfo, kMaxBuffersPerReceive> room;
  const auto messages = std::span(room).first(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i)
    messages[i] = {buffers[i].size, buffers[i].tag, profilerParents != nullptr ? profilerParents[i] : nullptr};
  recorder_.onOffered(receive.mark, messages);
  recorder_.onTaken(receive.mark, messages);
}

void RecvComm::post(const ReceiveBuffer& buffer, Receive& owner, uint32_t position) {
  const auto capacity = static_cast<uint32_t>(std::min(buffer.size, kMaxMessageBytes));
  const Memory* const memory = capacity != 0 ? buffer.memory : nullptr;
  if (capacity != 0 && memory == nullptr)
    throw Error(Fault::kUsage, "a buffer of {} bytes has no registered memory", buffer.size);
  uintptr_t hostAddress = reinterpret_cast<uintptr_t>(buffer.data);
  if (memory != nullptr && memory->onGpu) {
    if (!memory->covers(buffer.data, capacity))
      throw Error(Fault::kUsage, "a buffer of {} bytes lies outside its registered memory", buffer.size);
    if ((routes_.open() & routes_.fallback()) != 0) Stager::requireBounce(*memory);
    hostAddress = memory->bounce ? memory->onHost(buffer.data) : 0;
  }
  const Sequence sequence = posted_.next++;
  auto& tags = posted_.tags;
  mixedTags_ = unfilled_++ != 0 && (mixedTags_ || buffer.tag != tags[(sequence - 1) % tags.size()]);
  tags[sequence % tags.size()] = buffer.tag;

  const uint32_t index = sequence % kMaxMessages;
  fills_[index] = {&owner, position};
  PostedBuffers::Slot& slot = posted_.slots[index];
  slot.data = buffer.data;
  slot.memory = memory;
  slot.capacity = capacity;
  slot.claimed = false;
  slot.continues = position + 1 != owner.count;
  // A buffer counts against the primary rail, whichever way it is filled.
  slot.credit = isScheduled(capacity) ? inbound_.front().account->open(capacity) : CreditTerms{};
  if (slot.credit.mayNeedCredit() && outbound_.asksPeersToSpray(clock_)) slot.credit.mode = CreditTerms::kCongested;
  slot.hostAddress.store(hostAddress, std::memory_order_release);
  slot.sequenceAndCapacity.store(sequence << 32 | capacity, std::memory_order_release);
}

// CTS messages are batched only while the sender cannot run dry: it has a backlog, all buffers have one tag, and it has
// the CTS of more than half of them.
bool RecvComm::ctsIsDue() const {
  const Sequence held = posted_.next - ctsSent_;
  return held != 0 &&
         (ctsIsUrgent_ || !senderIsBacklogged_ || mixedTags_ || held >= ctsBatch_ || 2 * held >= unfilled_);
}

void RecvComm::sendCts(bool urgent) {
  if (ctsCarrier_ != nullptr) ctsSent_ = ctsCarrier_->sendCts(ctsSent_, urgent);
  ctsIsUrgent_ &= ctsSent_ != posted_.next;
}

// The sender may lack the CTS of any unfilled buffer, and of as many filled ones as it has eager messages out. They go
// again by the first route that can carry them. That is an active one if there is any, since the sender reads those.
void RecvComm::repeatCts() {
  const auto carriers = [&](RouteMask among) {
    const RouteMask needNoControlLane =
        routes_.where(among, [](const Route& route) { return !route.transport->traits.hasControlLane; });
    return needNoControlLane | (routes_.controlLane ? among & bit(*routes_.controlLane) : 0);
  };
  RouteMask best = 0;
  for (const RouteMask among : {routes_.active(), routes_.trusted(), routes_.open()}) {
    if (best == 0) best = carriers(among);
  }
  ctsCarrier_ = best != 0 ? routes_[std::countr_zero(best)].transport.get() : nullptr;
  ctsSent_ = posted_.oldest - std::min<Sequence>(posted_.oldest, kEagerWindowMessages);
  ctsIsUrgent_ = true;
  sendCts(/*urgent=*/true);
}

// Filling them.

[[gnu::flatten]] void RecvComm::progress() {
  // Eager messages that have come need no route.
  if (takesEager_ && routes_.open() == 0) [[unlikely]]
    routes_[0].transport->poll(completions_);
  poll(routes_, [this] { complete(); });
  if (!uploading_.empty() || !flushes_.empty()) finishLocalWork();
  if (asking_ != 0 || ctsSent_ != posted_.next) sendWhatIsOwed();
}

void RecvComm::sendWhatIsOwed() {
  if (asking_ != 0) sendGrants(/*all=*/false);
  if (ctsIsDue()) sendCts(ctsIsUrgent_);
}

[[gnu::flatten]] void RecvComm::complete() {
  for (const Completion& completion : completions_)
    completion.kind == Completion::kArrived ? onArrival(completion) : onOtherCompletion(completion);
  completions_.clear();
}

void RecvComm::onArrival(const Completion& arrival) {
  const PostedBuffers::Slot& slot = posted_.slots[arrival.buffer];
  Fill& fill = fills_[arrival.buffer];
  if (fill.owner == nullptr || fill.size == fill.bytes)
    throw Error(Fault::kRemote, "the peer sent a slice for a buffer that is not posted");
  const bool bounced = arrival.count != 0 && slot.memory != nullptr && has(slot.memory->bounced, arrival.route);
  const uint64_t capacity = slot.capacity;
  const uint64_t end = uint64_t{arrival.offset} + arrival.count;
  const bool secondLast = arrival.last && std::exchange(fill.size, end) != Fill::kUnsized;
  fill.bytes += arrival.count;
  if (secondLast || ((arrival.last || bounced) && end > capacity) || fill.bytes > std::min(fill.size, capacity))
    throw Error(Fault::kRemote, "the peer's slices, of {} bytes, don't fit a buffer of {}", +fill.bytes, +capacity);
  if (bounced) upload(arrival.buffer, arrival.offset, arrival.count);

  countArrived(arrival.route, arrival.count);
  if (recorder_.tracer() != nullptr) [[unlikely]] {
    trace(fill, routes_[arrival.route].shared->rail, arrival.count,
          arrival.scheduled ? telemetry::MessageRecord::kCredited : 0);
  }
  if (arrival.scheduled) {
    account(arrival.route).spend(creditFor(arrival.count), clock_.now());
  } else if (isScheduled(arrival.count)) {
    inbound_[arrival.route].account->onUnscheduled(arrival.count);
  }
  senderIsBacklogged_ = arrival.backlogged;
  if (fill.size == fill.bytes) onAllArrived(arrival.buffer);
}

void RecvComm::countArrived(uint32_t index, uint32_t bytes) {
  SharedRoute& route = *routes_[index].shared;
  route.rail.received.fetch_add(bytes, std::memory_order_relaxed);
  inbound_[index].bytes += bytes;
  if (hasSeveralRoutes_) route.rate.onReverseBytes(bytes);
  hasReceived_ = true;
}

void RecvComm::onWritten(const Completion& slice) {
  written_[slice.buffer] += slice.count;
  countArrived(slice.route, slice.count);
}

bool RecvComm::takeWritten(uint32_t slot, uint32_t bytes) {
  return call([&] {
    if (written_[slot] < bytes) progress();
    if (written_[slot] < bytes) return false;
    written_[slot] -= bytes;
    return true;
  });
}

void RecvComm::onEager(const Completion& message) {
  Fill& fill = fills_[message.buffer];
  if (fill.owner == nullptr || fill.bytes != 0 || fill.size != Fill::kUnsized)
    throw Error(Fault::kRemote, "the peer sent a slice for the buffer of an eager message");
  if (message.count != 0 && posted_.slots[message.buffer].memory->onGpu) upload(message.buffer, 0, message.count);
  fill.size = fill.bytes = message.count;
  eagerBytes_ += message.count;
  RailStatus& rail = routes_[routes_.controlLane.value_or(0)].shared->rail;
  rail.received.fetch_add(message.count, std::memory_order_relaxed);
  if (recorder_.tracer() != nullptr) trace(fill, rail, message.count, telemetry::MessageRecord::kEager);
  onAllArrived(message.buffer);
}

void RecvComm::upload(uint32_t index, uint32_t offset, uint32_t length) {
  const PostedBuffers::Slot& slot = posted_.slots[index];
  fills_[index].upload = stager_.upload(*slot.memory, {slot.data + offset, length});
}

void RecvComm::trace(const Fill& fill, const RailStatus& rail, uint32_t bytes, uint8_t flags) const {
  recorder_.tracer()->onArrived(fill.owner->mark,
                                {fill.position, rail.index, bytes, flags, fill.size == fill.bytes, fill.upload != 0});
}

void RecvComm::onAllArrived(uint32_t index) {
  PostedBuffers::Slot& slot = posted_.slots[index];
  slot.sequenceAndCapacity.store(PostedBuffers::kClosed, std::memory_order_release);
  if (isScheduled(slot.capacity)) inbound_.front().account->close(slot.capacity, !slot.credit.mayNeedCredit());
  fills_[index].upload == 0 ? finish(index) : uploading_.push(index);
}

void RecvComm::finish(uint32_t slot) {
  Fill& fill = fills_[slot];
  Receive& owner = *std::exchange(fill.owner, nullptr);
  posted_.slots[slot].memory = nullptr;
  owner.sizes[fill.position] = static_cast<int>(fill.bytes);
  owner.done = --owner.unfilled == 0;
  if (--unfilled_ == 0) senderIsBacklogged_ = false;
  while (posted_.oldest != posted_.next && fills_[posted_.oldest % kMaxMessages].owner == nullptr) ++posted_.oldest;
}

// A receive into host memory may stay posted for ever, as the offload engine's do.
StagingGate::Unfinished RecvComm::unfinished() const {
  Sequence oldest = posted_.oldest;
  for (; oldest != posted_.next; ++oldest) {
    const Memory* const memory = posted_.slots[oldest % kMaxMessages].memory;
    if (memory != nullptr && memory->onGpu) break;
  }
  return {oldest, posted_.next};
}

void RecvComm::release(Request& request, int* sizes) {
  auto& receive = static_cast<Receive&>(request);
  for (uint32_t i = 0; sizes != nullptr && i < receive.count; ++i) sizes[i] = receive.sizes[i];
  (receive.count == 0 ? flushRequests_ : receives_).giveBack(receive);
}

// Making them visible to the GPU.

Request* RecvComm::flush(std::span<const ReceiveBuffer> buffers) {
  return call([&]() -> Request* {
    const auto last = std::find_if(buffers.rbegin(), buffers.rend(), [](const ReceiveBuffer& buffer) {
      return buffer.size != 0 && buffer.memory != nullptr;
    });
    if (last == buffers.rend()) return nullptr;
    if (flushRequests_.exhausted()) throw Error(Fault::kUsage, "more than {} flushes are untested", kMaxReceives);
    const RouteMask flushing = routes_.where(
        routes_.open(), [&](const Route& route) { return route.transport->flush(last->data, *last->memory); });
    // A flush also waits for all earlier ones, which may cover its slices.
    if (flushing == 0 && flushes_.empty()) return nullptr;
    Receive& flush = flushRequests_.take();
    flush.flushing = flushing;
    flush.flushed = last->memory;
    return flushes_.emplace_back(&flush);
  });
}

void RecvComm::finishLocalWork() {
  while (!uploading_.empty() && stager_.finished(fills_[uploading_.front()].upload)) {
    const uint32_t slot = uploading_.pop();
    if (telemetry::Tracer* tracer = recorder_.tracer()) tracer->onDone(fills_[slot].owner->mark, fills_[slot].position);
    finish(slot);
  }
  for (; !flushes_.empty() && flushes_.front()->flushing == 0; flushes_.erase(flushes_.begin())) {
    flushes_.front()->done = true;
    flushes_.front()->flushed = nullptr;
  }
}

// Eager messages, credit, flushes and changes of route.

void RecvComm::onOtherCompletion(const Completion& completion) {
  const uint32_t route = completion.route;
  switch (completion.kind) {
    case Completion::kEager:
      return onEager(completion);
    case Completion::kWritten:
      return onWritten(completion);
    case Completion::kCredit:
      if (!account(route).ask(completion.count, clock_.now()))
        throw Error(Fault::kRemote, "the peer asks for more credit than it can use");
      asking_ |= bit(route);
      return;
    case Completion::kFlushed:
      (*std::ranges::find_if(flushes_, [&](Receive* flush) { return has(flush->flushing, route); }))->flushing ^=
          bit(route);
      return;
    case Completion::kRouteClosed:
      // Its flushes cannot end now. This assumes that its writes have reached the GPU during the commands to the NIC
      // that stopped its lanes.
      for (Receive* flush : flushes_) flush->flushing &= ~bit(route);
      if (inbound_[route].account) inbound_[route].account->forgetCredit();
      inbound_[route].unsentCredit = 0;
      asking_ &= ~bit(route);
      return repeatCts();
    case Completion::kRouteOpened:
      if (has(routes_.fallback(), route)) requireBounceBuffers();
      return repeatCts();
    default:
      return;
  }
}

void RecvComm::requireBounceBuffers() const {
  for (const PostedBuffers::Slot& slot : posted_.slots) {
    if (slot.memory != nullptr && slot.memory->onGpu) Stager::requireBounce(*slot.memory);
  }
}

CreditScheduler::Account& RecvComm::account(uint32_t route) {
  if (!inbound_[route].account) throw Error(Fault::kRemote, "the peer uses credit, though it needs none");
  return *inbound_[route].account;
}

// `all` is for a caller that has stopped polling, and would hold up its turn.
void RecvComm::sendGrants(bool all) {
  const Time now = clock_.now();
  forEachBit(asking_, [&](uint32_t route) {
    auto& [account, unsent, bytes] = inbound_[route];
    unsent += all ? account->grantAll(now) : account->takeGrants(now);
    if (unsent != 0) unsent -= routes_[route].transport->sendCredit(unsent);
    if (unsent == 0 && !account->unanswered()) asking_ &= ~bit(route);
  });
}

// The tick, and closing.

void RecvComm::onTick(bool unpolled, Time /*now*/) {
  // Memory gains keys when a route opens, or when its bounce buffer is registered.
  bool hasNewKeys = false;
  for (Sequence buffer = posted_.oldest; buffer < ctsSent_; ++buffer) {
    const PostedBuffers::Slot& slot = posted_.slots[buffer % kMaxMessages];
    hasNewKeys |= slot.memory != nullptr && slot.memory->keyed != slot.keyed;
  }
  if (hasNewKeys) repeatCts();
  // What is held goes out at last, for a sender whose eager window is full, or whose message is too large for it.
  if (unpolled || takesEager_) sendCts(/*urgent=*/true);
  if (unpolled) sendGrants(/*all=*/true);
}

bool RecvComm::busy() const {
  return unfilled_ != 0 || !flushes_.empty() || asking_ != 0 || (ctsCarrier_ != nullptr && ctsSent_ != posted_.next);
}

bool RecvComm::uses(const Memory& memory) const {
  return std::ranges::count(posted_.slots, &memory, &PostedBuffers::Slot::memory) != 0 ||
         std::ranges::count(flushes_, &memory, &Receive::flushed) != 0;
}

// Only bytes that have not arrived need the peer. A flush and a copy to the GPU end without it.
bool RecvComm::waitsForPeer(const Request& request) const {
  return std::ranges::any_of(fills_,
                             [&](const Fill& fill) { return fill.owner == &request && fill.size != fill.bytes; });
}

void RecvComm::halt() {
  routes_.halt();
  for (InboundRoute& route : inbound_) route.account.reset();
  asking_ = 0;
}

telemetry::Wait RecvComm::awaited() const {
  size_t persistent = 0;
  for (Sequence buffer = posted_.oldest; buffer != posted_.next; ++buffer) {
    if (fills_[buffer % kMaxMessages].owner != nullptr && posted_.tags[buffer % posted_.tags.size()] == kPersistentTag)
      ++persistent;
  }
  if (unfilled_ > uploading_.size() + persistent) return telemetry::Wait::kData;
  return uploading_.empty() && flushes_.empty() ? telemetry::Wait::kNothing : telemetry::Wait::kGpu;
}

// Only the sender knows which routes are meant to carry data, so here it is those that it has used.
void RecvComm::describe(telemetry::ConnectionRecord& record) const {
  record.bytes = eagerBytes_;
  for (uint32_t route = 0; route < record.routeCount; ++route) {
    telemetry::RouteRecord& described = record.routes[route];
    record.bytes += described.bytes = inbound_[route].bytes;
    if (described.state != telemetry::RouteStatus::kDown && routes_[route].isOpen() &&
        (route == 0 || described.bytes != 0))
      described.state = telemetry::RouteStatus::kActive;
  }
}

}  // namespace braid
