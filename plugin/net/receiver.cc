#include "net/receiver.h"

#include <algorithm>
#include <cstring>

#include "common/standing_tag.h"

namespace braid {
namespace {

// NCCL's LL protocols poll the buffer from the GPU. Each 8-byte word must land whole, and the word that ends a line of
// 128 bytes after the rest of its line. memcpy promises neither.
void copyInOrder(std::byte* to, std::span<const std::byte> from) {
  size_t done = 0;
  if (reinterpret_cast<uintptr_t>(to) % sizeof(uint64_t) == 0) {
    for (; done + sizeof(uint64_t) <= from.size(); done += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, from.data() + done, sizeof word);
      std::atomic_ref(*reinterpret_cast<uint64_t*>(to + done)).store(word, std::memory_order_release);
    }
  }
  std::copy(from.begin() + static_cast<ptrdiff_t>(done), from.end(), to + done);
}

}  // namespace

Receiver::Receiver(Established<ReceiveLanes> established, const Surroundings& surroundings)
    : Connection("connection from " + established.peer, established, surroundings),
      link_(std::move(established)),
      lanes_(*link_.main.lanes),
      traits_(link_.main.traits),
      staged_(
          routesWhere(link_.routes, [](const RouteUse& use) { return use.staged && use.duty != Duty::kLastResort; })),
      hasSeveralRoutes_(link_.routes.size() > 1 && link_.routes[1].duty != Duty::kLastResort),
      admission_(link_, surroundings.clock),
      fences_(link_, surroundings, *this) {}

Request* Receiver::receive(std::span<const ReceiveBuffer> buffers, void* const* profilerParents) {
  return call([&]() -> Request* {
    if (receives_.exhausted() || next_ - oldest_ + buffers.size() > kMaxMessages) return nullptr;
    Receive& receive = receives_.take();
    receive.connection = this;
    receive.done = false;
    receive.count = receive.unfilled = buffers.size();
    if (recorder_.watchesNext()) [[unlikely]]
      watchReceive(receive, buffers, profilerParents);
    for (uint32_t position = 0; position < buffers.size(); ++position) open(buffers[position], receive, position);
    // A frame costs far more than a doorbell, so the adverts of receives that are posted in a row go as one.
    if (!traits_.streams && shouldPublish()) publish();
    return &receive;
  });
}

void Receiver::watchReceive(Receive& receive, std::span<const ReceiveBuffer> buffers, void* const* profilerParents) {
  std::array<watch::Message, kMaxBuffersPerReceive> room;
  const auto messages = std::span(room).first(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i)
    messages[i] = {buffers[i].size, buffers[i].tag, profilerParents != nullptr ? profilerParents[i] : nullptr};
  recorder_.onOffered(receive.mark, messages);
  recorder_.onTaken(receive.mark, messages);
}

void Receiver::traceArrival(const Slot& slot, const RailBytes& rail, uint32_t bytes, uint8_t flags) const {
  recorder_.journal()->onArrived(slot.owner->mark, {.position = slot.position,
                                                    .rail = rail.rail,
                                                    .bytes = bytes,
                                                    .flags = flags,
                                                    .last = slot.size == slot.bytes,
                                                    .staged = slot.upload != 0});
}

void Receiver::open(const ReceiveBuffer& buffer, Receive& owner, uint32_t position) {
  const auto capacity = static_cast<uint32_t>(std::min(buffer.size, kMaxMessageBytes));
  if (buffer.size != 0 && buffer.memory == nullptr) {
    throw Error(Fault::kUsage, "a buffer of {} bytes has no registered memory", buffer.size);
  }
  if (buffer.size != 0 && buffer.memory->onGpu && !buffer.memory->covers(buffer.data, capacity)) {
    throw Error(Fault::kUsage, "a buffer of {} bytes lies outside its registered memory", buffer.size);
  }
  mixedTags_ = unfilled_ != 0 && (mixedTags_ || buffer.tag != slotOf(next_ - 1).buffer.tag);
  Slot& slot = slotOf(next_);
  const Crowd crowd = admission_.open(capacity);
  slot = {&owner, position, next_++, buffer, capacity, crowd, /*routes=*/0, /*bytes=*/0, Slot::kUnsized, /*upload=*/0};
  ++unfilled_;
  if (traits_.streams) {
    openForStreams(lanes_, slot);
  } else {
    advertise(slot);
    if (lastResort_ != nullptr) openForStreams(*lastResort_, slot);
  }
  unpublished_.any = true;

  if (const auto* early = stash_.take(buffer.tag)) {
    place(slot, *early);
  } else if (traits_.eagerBytes == 0 || buffer.size > traits_.eagerBytes) {
    ++unpublished_.buffers;
  }
}

void Receiver::advertise(Slot& slot) {
  const ReceiveBuffer& buffer = slot.buffer;
  Advert advert{reinterpret_cast<uintptr_t>(buffer.data), slot.capacity, buffer.tag, slot.crowd};
  if (buffer.memory != nullptr) {
    slot.routes = buffer.memory->routes.load(std::memory_order_acquire);
    advert.routes = slot.routes & (bit(kMaxMainRoutes) - 1);
    advert.staged = buffer.memory->onGpu && (advert.routes & staged_) != 0;
    forEachBit(advert.routes, [&](uint32_t route) { advert.keys[route] = buffer.memory->remoteKeys[route]; });
  }
  lanes_.open(slot.sequence, advert);
}

void Receiver::openForStreams(ReceiveLanes& lanes, const Slot& slot) {
  const ReceiveBuffer& buffer = slot.buffer;
  const bool takesBytes = slot.owner != nullptr && buffer.size != 0;
  const std::byte* const data = takesBytes ? Stager::onHost(buffer.data, buffer.memory) : nullptr;
  lanes.open(slot.sequence, {reinterpret_cast<uintptr_t>(data), slot.capacity, buffer.tag, slot.crowd});
  if (slot.owner == nullptr) lanes.close(slot.sequence);
}

// Memory gets its keys for a route when that opens, or when its mirror is registered.
void Receiver::updateAdverts() {
  for (Sequence buffer = oldest_; buffer != next_ && !traits_.streams; ++buffer) {
    Slot& slot = slotOf(buffer);
    if (slot.owner == nullptr || slot.buffer.memory == nullptr || slot.buffer.memory->routes == slot.routes) continue;
    advertise(slot);
    unpublished_.any = unpublished_.urgent = true;
  }
}

void Receiver::onOpening(uint32_t route) {
  if (link_.routes[route].duty != Duty::kLastResort || lastResort_ != nullptr) return;
  lastResort_ = link_.lastResort.lanes.get();
  for (Sequence buffer = oldest_; buffer != next_; ++buffer) openForStreams(*lastResort_, slotOf(buffer));
}

void Receiver::onFenced(uint32_t route) {
  admission_.onFenced(route);
  if (lastResort_ == nullptr || fences_.isOnLastResort()) return;
  for (Sequence buffer = oldest_; buffer != next_; ++buffer) lastResort_->close(buffer);
  lastResort_ = nullptr;
}

void Receiver::onLanesChanged() {
  updateAdverts();
  unpublished_.any = unpublished_.urgent = true;
}

void Receiver::onEager(const EagerMessage& message) {
  if (isAfter(message.notBefore, next_)) throw Error(Fault::kRemote, "the peer named a buffer that is not posted");
  for (Sequence buffer = isAfter(message.notBefore, oldest_) ? message.notBefore : oldest_; buffer != next_; ++buffer) {
    Slot& slot = slotOf(buffer);
    if (slot.owner != nullptr && slot.size == Slot::kUnsized && slot.buffer.tag == message.tag)
      return place(slot, message.payload);
  }
  stash_.add(message);
}

void Receiver::place(Slot& slot, std::span<const std::byte> payload) {
  if (payload.size() > slot.buffer.size) throwOversized(payload.size(), slot.buffer.tag, slot.buffer.size);
  if (!payload.empty()) copyInOrder(Stager::onHost(slot.buffer.data, slot.buffer.memory), payload);
  upload(slot, 0, payload.size());
  slot.size = slot.bytes = payload.size();
  ++eagerPlaced_;
  unpublished_.any = true;
  ++unpublished_.eagerMessages;
  unpublished_.eagerBytes += payload.size();
  fences_.eagerBytes().received.fetch_add(payload.size(), std::memory_order_relaxed);
  eagerBytes_ += payload.size();
  if (recorder_.journal() != nullptr)
    traceArrival(slot, fences_.eagerBytes(), payload.size(), watch::MessageRecord::kEager);
  onAllArrived(slot);
}

[[gnu::flatten]] void Receiver::onArrival(uint32_t route, uint32_t lane, const Arrival& arrival) {
  Slot& slot = slots_[arrival.slot];
  if (slot.owner == nullptr || slot.size == slot.bytes)
    throw Error(Fault::kRemote, "the peer sent a slice for a buffer that is not posted");
  const RouteUse& use = link_.routes[route];
  const bool staged = use.staged && arrival.length != 0 && slot.buffer.memory != nullptr && slot.buffer.memory->onGpu;
  const uint64_t capacity = slot.capacity;
  const uint64_t end = uint64_t{arrival.offset} + arrival.length;
  const bool secondLast = arrival.last && std::exchange(slot.size, end) != Slot::kUnsized;
  slot.bytes += arrival.length;
  if (secondLast || ((arrival.last || staged) && end > capacity) || slot.bytes > std::min(slot.size, capacity)) {
    throw Error(Fault::kRemote, "the peer's slices, of {} bytes, don't fit a buffer of {}", uint64_t{slot.bytes},
                size_t{slot.buffer.size});
  }
  if (staged) upload(slot, arrival.offset, arrival.length);
  fences_.onSlice(route, lane);
  use.bytes->received.fetch_add(arrival.length, std::memory_order_relaxed);
  routeBytes_[route] += arrival.length;
  if (recorder_.journal() != nullptr) [[unlikely]]
    traceArrival(slot, *use.bytes, arrival.length, arrival.paid ? watch::MessageRecord::kCredited : 0);
  if (hasSeveralRoutes_) use.meter->hear(arrival.length);
  admission_.onArrival(route, arrival);
  senderHasQueue_ = arrival.queued;
  if (slot.size == slot.bytes) onAllArrived(slot);
}

void Receiver::upload(Slot& slot, uint32_t offset, uint32_t length) {
  if (length == 0 || !slot.buffer.memory->onGpu) return;
  slot.upload = stager_.upload(*slot.buffer.memory, {slot.buffer.data + offset, length});
}

void Receiver::onAllArrived(Slot& slot) {
  if (traits_.streams) lanes_.close(slot.sequence);
  if (lastResort_ != nullptr) lastResort_->close(slot.sequence);
  admission_.close(slot.capacity, slot.crowd <= kPrepaid);
  if (slot.upload == 0) return fill(slot);
  uploading_.push(&slot);
}

void Receiver::fill(Slot& slot) {
  Receive& owner = *std::exchange(slot.owner, nullptr);
  owner.sizes[slot.position] = static_cast<int>(slot.bytes);
  owner.done = --owner.unfilled == 0;
  if (--unfilled_ == 0) senderHasQueue_ = false;
  while (oldest_ != next_ && slotOf(oldest_).owner == nullptr) ++oldest_;
}

// Adverts for eager messages wait until half of their window is to be given back. Others wait for company only while
// the sender has a queue, and more buffers with the same tag ahead of them than there are of them.
bool Receiver::shouldPublish() const {
  if (!unpublished_.any) return false;
  if (unpublished_.urgent || unpublished_.eagerMessages >= kEagerWindowMessages / 2) return true;
  if (unpublished_.eagerBytes >= (kEagerWindowBytes - kMaxLargeEagerBytes) / 2) return true;
  const uint32_t held = unpublished_.buffers;
  if (held == 0 || (traits_.streams && lanes_.expectsEager())) return false;
  return !senderHasQueue_ || mixedTags_ || held >= traits_.batch || 2 * held >= unfilled_;
}

void Receiver::publish() {
  const bool onLastResort = lastResort_ == nullptr || lastResort_->publish(0);
  if (lanes_.publish(eagerPlaced_) && onLastResort) unpublished_ = {};
}

[[gnu::flatten]] void Receiver::advance() {
  if (traits_.streams && shouldPublish()) publish();  // first, since the poll may copy for a long time
  lanes_.poll(*this);
  if (lastResort_ != nullptr) lastResort_->poll(*this);
  admission_.advance();
  if (!uploading_.empty() || !flushes_.empty()) finishLocalWork();
  if (shouldPublish()) publish();
}

// Copies to the GPU, and flushes.
void Receiver::finishLocalWork() {
  while (!uploading_.empty() && stager_.finished(uploading_.front()->upload)) {
    Slot& slot = *uploading_.pop();
    if (watch::Journal* journal = recorder_.journal()) journal->onDone(slot.owner->mark, slot.position);
    fill(slot);
  }
  while (!flushes_.empty() && lanes_.flushed(flushes_.front()->ticket)) {
    Receive* flush = flushes_.pop();
    flush->done = true;
    flush->flushing = nullptr;
  }
}

// A small buffer's advert goes out at last for a sender whose eager window is full, or whose message is too large.
void Receiver::tend(bool neglected) {
  updateAdverts();
  if (unpublished_.any && (neglected || unpublished_.urgent || traits_.eagerBytes != 0)) publish();
  if (neglected) admission_.admitAll();
}

Request* Receiver::flush(std::span<const ReceiveBuffer> buffers) {
  return call([&]() -> Request* {
    const auto last = std::find_if(buffers.rbegin(), buffers.rend(), [](const ReceiveBuffer& buffer) {
      return buffer.size != 0 && buffer.memory != nullptr;
    });
    if (last == buffers.rend()) return nullptr;
    if (flushRequests_.exhausted()) throw Error(Fault::kUsage, "more than {} flushes are untested", kMaxReceives);
    const uint64_t ticket = lanes_.flush(last->data, *last->memory);
    if (lanes_.flushed(ticket)) return nullptr;
    Receive& flush = flushRequests_.take();
    flush = {};
    flush.connection = this;
    flush.ticket = ticket;
    flush.flushing = last->memory;
    flushes_.push(&flush);
    return &flush;
  });
}

bool Receiver::uses(const Memory& memory) const {
  const auto& flushes = flushRequests_.all();
  return std::any_of(slots_.begin(), slots_.end(),
                     [&](const Slot& slot) { return slot.owner != nullptr && slot.buffer.memory == &memory; }) ||
         std::any_of(flushes.begin(), flushes.end(), [&](const Receive& flush) { return flush.flushing == &memory; });
}

// A flush does not, nor does a copy to the GPU.
bool Receiver::waitsForPeer(const Request& request) const {
  return std::any_of(slots_.begin(), slots_.end(),
                     [&](const Slot& slot) { return slot.owner == &request && slot.size != slot.bytes; });
}

void Receiver::halt() {
  link_.halt();
  admission_.leave();
}

watch::Wait Receiver::awaited() const {
  size_t standing = 0;
  for (Sequence buffer = oldest_; buffer != next_; ++buffer) {
    const Slot& slot = slots_[buffer % slots_.size()];
    if (slot.owner != nullptr && slot.buffer.tag == kStandingTag) ++standing;
  }
  if (unfilled_ > uploading_.size() + standing) return watch::Wait::kData;
  return uploading_.empty() && flushes_.empty() ? watch::Wait::kNothing : watch::Wait::kGpu;
}

// Only the sender knows which routes are on duty, so here it is those that it has used.
void Receiver::describe(watch::ConnectionRecord& record) const {
  record.bytes = eagerBytes_;
  for (uint32_t route = 0; route < record.routeCount; ++route) {
    watch::RouteRecord& described = record.routes[route];
    record.bytes += described.bytes = routeBytes_[route];
    if (described.state != watch::RouteState::kDown && fences_.isOpen(route) && (route == 0 || described.bytes != 0))
      described.state = watch::RouteState::kActive;
  }
}

void Receiver::retire(Request& request, int* sizes) {
  auto& receive = static_cast<Receive&>(request);
  for (uint32_t i = 0; sizes != nullptr && i < receive.count; ++i) sizes[i] = receive.sizes[i];
  (receive.count == 0 ? flushRequests_ : receives_).giveBack(receive);
}

}  // namespace braid
