#include "net/receiver.h"

#include <algorithm>
#include <cstring>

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

Receiver::Receiver(Established<ReceiveLanes> established, const Clock& clock)
    : Connection("connection from " + established.peer),
      lanes_(std::move(established.lanes)),
      traits_(established.traits),
      routes_(std::move(established.routes)),
      eagerBytes_(established.eagerBytes),
      annex_(std::move(established.annex)),
      admission_(*lanes_, routes_, established.peerId, clock) {}

Request* Receiver::receive(std::span<const ReceiveBuffer> buffers) {
  return call([&]() -> Request* {
    if (receives_.exhausted() || next_ - oldest_ + buffers.size() > kMaxMessages) return nullptr;
    Receive& receive = receives_.take();
    receive = {};
    receive.connection = this;
    receive.count = receive.unfilled = buffers.size();
    for (uint32_t position = 0; position < buffers.size(); ++position) open(buffers[position], receive, position);
    if (shouldPublish()) publish();
    return &receive;
  });
}

void Receiver::open(const ReceiveBuffer& buffer, Receive& owner, uint32_t position) {
  Advert advert{.address = reinterpret_cast<uintptr_t>(buffer.data), .capacity = buffer.capacity(), .tag = buffer.tag};
  if (buffer.memory != nullptr) {
    advert.routes = buffer.memory->routes.load(std::memory_order_acquire);
    forEachRoute(advert.routes, [&](uint32_t route) { advert.keys[route] = buffer.memory->remoteKeys[route]; });
  } else if (buffer.size != 0) {
    throw Error(Fault::kUsage, "a buffer of {} bytes has no registered memory", buffer.size);
  }
  advert.crowd = admission_.open(advert.capacity);
  mixedTags_ = unfilled_ != 0 && (mixedTags_ || buffer.tag != slots_[(next_ - 1) % kMaxMessages].buffer.tag);
  Slot& slot = slots_[next_ % kMaxMessages];
  slot = {.owner = &owner,
          .position = position,
          .sequence = next_++,
          .buffer = buffer,
          .prepaid = advert.crowd <= kPrepaid};
  ++unfilled_;
  lanes_->open(slot.sequence, advert);
  unpublished_.any = true;

  if (const auto* early = stash_.take(buffer.tag)) {
    place(slot, *early);
  } else if (traits_.eagerBytes == 0 || buffer.size > traits_.eagerBytes) {
    ++unpublished_.buffers;
  }
}

void Receiver::onEager(const EagerMessage& message) {
  const auto isAfter = [](Sequence a, Sequence b) { return static_cast<int32_t>(a - b) > 0; };
  if (isAfter(message.notBefore, next_)) throw Error(Fault::kRemote, "the peer named a buffer that is not posted");
  for (Sequence buffer = isAfter(message.notBefore, oldest_) ? message.notBefore : oldest_; buffer != next_; ++buffer) {
    Slot& slot = slots_[buffer % kMaxMessages];
    if (slot.owner != nullptr && slot.buffer.tag == message.tag) return place(slot, message.payload);
  }
  stash_.add(message);
}

void Receiver::place(Slot& slot, std::span<const std::byte> payload) {
  if (payload.size() > slot.buffer.size) throwOversized(payload.size(), slot.buffer.tag, slot.buffer.size);
  copyInOrder(slot.buffer.data, payload);
  slot.bytes = payload.size();
  ++eagerPlaced_;
  unpublished_.any = true;
  ++unpublished_.eagerMessages;
  unpublished_.eagerBytes += payload.size();
  eagerBytes_->received.fetch_add(payload.size(), std::memory_order_relaxed);
  fill(slot);
}

void Receiver::onArrival(uint32_t route, const Arrival& arrival) {
  Slot& slot = slots_[arrival.slot];
  if (slot.owner == nullptr) throw Error(Fault::kRemote, "the peer sent a slice for a buffer that is not posted");
  const bool secondTotal = arrival.total != 0 && slot.total != 0;
  slot.bytes += arrival.length;
  slot.slices += arrival.slices;
  if (arrival.total != 0) slot.total = arrival.total;
  if (secondTotal || slot.bytes > slot.buffer.capacity() || (slot.total != 0 && slot.slices > slot.total)) {
    throw Error(Fault::kRemote, "the peer's slices ({}, of {} bytes) don't fit a buffer of {}", slot.slices, slot.bytes,
                slot.buffer.size);
  }
  routes_[route].bytes->received.fetch_add(arrival.length, std::memory_order_relaxed);
  if (routes_.size() > 1) routes_[route].meter->hear(arrival.length);
  admission_.onArrival(route, arrival);
  senderHasQueue_ = arrival.queued;
  if (slot.total != 0 && slot.slices == slot.total) fill(slot);
}

void Receiver::fill(Slot& slot) {
  Receive& owner = *std::exchange(slot.owner, nullptr);
  owner.sizes[slot.position] = static_cast<int>(slot.bytes);
  owner.done = --owner.unfilled == 0;
  lanes_->close(slot.sequence);
  admission_.close(slot.buffer.capacity(), slot.prepaid);
  if (--unfilled_ == 0) senderHasQueue_ = false;
  while (oldest_ != next_ && slots_[oldest_ % kMaxMessages].owner == nullptr) ++oldest_;
}

// Adverts for eager messages wait until half of their window is to be given back. Others wait for company only while
// the sender has a queue, and more buffers with the same tag ahead of them than there are of them.
bool Receiver::shouldPublish() const {
  if (unpublished_.eagerMessages >= kEagerWindowMessages / 2) return true;
  if (unpublished_.eagerBytes >= (kEagerWindowBytes - kMaxEagerBytes) / 2) return true;
  const uint32_t held = unpublished_.buffers;
  return held != 0 && (!senderHasQueue_ || mixedTags_ || held >= traits_.batch || 2 * held >= unfilled_);
}

void Receiver::publish() {
  if (lanes_->publish(eagerPlaced_)) unpublished_ = {};
}

void Receiver::advance() {
  lanes_->poll(*this);
  admission_.advance();
  while (!flushes_.empty() && lanes_->flushed(flushes_.front()->ticket)) {
    Receive* flush = flushes_.pop();
    flush->done = true;
    flush->flushing = nullptr;
  }
  if (shouldPublish()) publish();
}

// A small buffer's advert goes out at last for a sender whose eager window is full, or whose message is too large.
void Receiver::tend(bool neglected) {
  if (unpublished_.any && (neglected || traits_.eagerBytes != 0)) publish();
  if (neglected) admission_.admitAll();
}

Request* Receiver::flush(std::span<const ReceiveBuffer> buffers) {
  return call([&]() -> Request* {
    const auto last = std::find_if(buffers.rbegin(), buffers.rend(), [](const ReceiveBuffer& buffer) {
      return buffer.size != 0 && buffer.memory != nullptr;
    });
    if (last == buffers.rend()) return nullptr;
    if (flushRequests_.exhausted()) throw Error(Fault::kUsage, "more than {} flushes are untested", kMaxReceives);
    const uint64_t ticket = lanes_->flush(last->data, *last->memory);
    if (lanes_->flushed(ticket)) return nullptr;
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

void Receiver::retire(Request& request, int* sizes) {
  auto& receive = static_cast<Receive&>(request);
  if (sizes != nullptr) std::copy_n(receive.sizes.begin(), receive.count, sizes);
  (receive.count == 0 ? flushRequests_ : receives_).giveBack(receive);
}

}  // namespace braid
