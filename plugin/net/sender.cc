#include "net/sender.h"

#include <algorithm>

namespace braid {
namespace {

// Stands in where an empty message has no registration.
const Memory kNoMemory;

}  // namespace

Sender::Sender(Established<SendLanes> established, const Surroundings& surroundings)
    : Connection("connection to " + established.peer, established, surroundings),
      link_(std::move(established)),
      lanes_(*link_.main.lanes),
      eagerLimit_(link_.main.traits.eagerBytes),
      dispatcher_(link_, surroundings, stager_, recorder_.journal()),
      failover_(link_, surroundings, dispatcher_, *this, nextOffer_) {
  tagsAhead_.reserve(kEagerWindowMessages);
  unsafe_.reserve(kEagerWindowMessages);
}

Request* Sender::send(std::span<const std::byte> message, int tag, const Memory* memory, void* profilerParent) {
  return call([&] {
    Request* request = nullptr;
    if (!sends_.exhausted()) {
      request =
          recorder_.watchesNext() ? sendWatched(message, tag, memory, profilerParent) : tryToSend(message, tag, memory);
      if (request == nullptr) recorder_.uncount();
    }
    noteDeclined(request == nullptr);
    return request;
  });
}

Request* Sender::sendWatched(std::span<const std::byte> message, int tag, const Memory* memory, void* profilerParent) {
  const watch::Message watched{message.size(), tag, profilerParent};
  watch::Mark& mark = sends_.next().mark;
  recorder_.onOffered(mark, {&watched, 1});
  Request* const request = tryToSend(message, tag, memory);
  if (request != nullptr) {
    recorder_.onTaken(mark, {&watched, 1});
  } else {
    recorder_.onDeclined(mark);
  }
  return request;
}

Request* Sender::tryToSend(std::span<const std::byte> message, int tag, const Memory* memory) {
  if (Request* request = start(message, tag, memory)) return request;
  lanes_.pollAdverts(nextOffer_, *this);
  if (failover_.isOnLastResort()) link_.lastResort.lanes->pollAdverts(nextOffer_, *this);
  if (Request* request = start(message, tag, memory)) return request;
  lanes_.callForAdverts();
  advance();
  failover_.throwIfPeerLeft();
  return nullptr;
}

Request* Sender::start(std::span<const std::byte> message, int tag, const Memory* memory) {
  const std::optional<Sequence> buffer = findOffer(tag, message.size());
  if (mayBeEager(message.size(), memory)) {
    if (Request* request = sendEager(message, tag, buffer)) return request;
  }
  return buffer ? sendSliced(message, memory, *buffer) : nullptr;
}

// A user who has lowered the limit wants no large ones.
bool Sender::mayBeEager(size_t size, const Memory* memory) const {
  if (eagerLimit_ == 0 || (memory != nullptr && memory->onGpu)) return false;
  return size <= eagerLimit_ || (size <= kMaxLargeEagerBytes && eagerLimit_ == kMaxEagerBytes && lanes_.favoursEager());
}

std::optional<Sequence> Sender::findOffer(int tag, size_t size) const {
  for (Sequence buffer = oldestOffer_; buffer != nextOffer_; ++buffer) {
    const Offer& offer = offers_[buffer % kMaxMessages];
    if (offer.taken || offer.advert.tag != tag) continue;
    if (size > offer.advert.capacity) throwOversized(size, tag, offer.advert.capacity);
    return buffer;
  }
  return std::nullopt;
}

const Advert& Sender::takeOffer(Sequence buffer) {
  Offer& offer = offers_[buffer % kMaxMessages];
  offer.taken = true;
  while (oldestOffer_ != nextOffer_ && offers_[oldestOffer_ % kMaxMessages].taken) ++oldestOffer_;
  return offer.advert;
}

Request* Sender::sendEager(std::span<const std::byte> message, int tag, std::optional<Sequence> buffer) {
  if (!lanes_.sendEager({tag, buffer.value_or(nextOffer_), message})) return nullptr;
  if (buffer) {
    takeOffer(*buffer);
  } else {
    tagsAhead_.push_back(tag);
  }
  eagerFlushed_ = lanes_.flushEager();
  failover_.eagerBytes().sent.fetch_add(message.size(), std::memory_order_relaxed);
  Send& send = newSend(message.size());
  eagerBytes_ += message.size();
  if (watch::Journal* journal = recorder_.journal()) journal->onEagerLeft(send.mark, failover_.eagerBytes().rail);
  unsafe_.push_back(&send);
  finishSafeSends();
  return &send;
}

void Sender::finishSafeSends() {
  if (!lanes_.eagerIsSafe()) return;
  for (Send* send : unsafe_) {
    send->done = true;
    if (watch::Journal* journal = recorder_.journal()) journal->onDone(send->mark);
  }
  unsafe_.clear();
}

Request* Sender::sendSliced(std::span<const std::byte> message, const Memory* memory, Sequence buffer) {
  const Advert& advert = takeOffer(buffer);
  if (!message.empty() && (memory == nullptr || !memory->covers(message.data(), message.size()))) {
    throw Error(Fault::kUsage, "a message of {} bytes lies outside its registered memory", message.size());
  }
  Send& send = newSend(message.size());
  send.data = message.data();
  send.memory = message.empty() ? &kNoMemory : memory;
  send.buffer = buffer;
  send.advert = advert;
  send.undelivered = send.size;
  send.download = 0;
  dispatcher_.add(send);
  return &send;
}

Send& Sender::newSend(size_t size) {
  Send& send = sends_.take();
  send.connection = this;
  send.done = false;
  send.size = static_cast<uint32_t>(size);
  return send;
}

void Sender::onAdvert(Sequence buffer, const Advert& advert) {
  if (isAfter(nextOffer_, buffer)) return;
  if (buffer != nextOffer_) throw Error(Fault::kRemote, "the peer advertised buffer {} before {}", buffer, nextOffer_);
  if (nextOffer_ - oldestOffer_ == kMaxMessages) throw Error(Fault::kRemote, "the peer advertised too many buffers");
  if (advert.capacity > kMaxMessageBytes) {
    throw Error(Fault::kRemote, "the peer advertised a buffer of {} bytes", advert.capacity);
  }
  ++nextOffer_;
  Offer& offer = offers_[buffer % kMaxMessages];
  offer.advert = advert;
  offer.taken = false;
  if (tagsAhead_.empty()) return;
  if (const auto ahead = std::find(tagsAhead_.begin(), tagsAhead_.end(), advert.tag); ahead != tagsAhead_.end()) {
    tagsAhead_.erase(ahead);
    takeOffer(buffer);
  }
}

[[gnu::flatten]] void Sender::advance() {
  if (!unsafe_.empty()) finishSafeSends();
  lanes_.pollDeliveries(*this);
  if (failover_.isOnLastResort()) link_.lastResort.lanes->pollDeliveries(*this);
  dispatcher_.advance();
}

void Sender::tend(bool /*neglected*/) {
  eagerFlushed_ = lanes_.flushEager();
  dispatcher_.tend();
}

bool Sender::uses(const Memory& memory) const {
  const auto& all = sends_.all();
  return std::any_of(all.begin(), all.end(), [&](const Send& send) { return send.memory == &memory; });
}

// A report that a closing socket has not read resets it, and that discards what the kernel still holds.
bool Sender::mayClose(Time /*now*/) {
  lanes_.pollAdverts(nextOffer_, *this);
  return lanes_.hasHandedOver();
}

void Sender::halt() {
  link_.halt();
  dispatcher_.abandon();
}

watch::Wait Sender::awaited() const {
  return !eagerFlushed_ || !unsafe_.empty() ? watch::Wait::kAcknowledgement : dispatcher_.awaited();
}

void Sender::describe(watch::ConnectionRecord& record) const {
  const auto routes = std::span(record.routes).first(record.routeCount);
  dispatcher_.describe(routes);
  record.bytes = eagerBytes_;
  for (const watch::RouteRecord& route : routes) record.bytes += route.bytes;
}

void Sender::retire(Request& request, int* sizes) {
  auto& send = static_cast<Send&>(request);
  if (sizes != nullptr) *sizes = static_cast<int>(send.size);
  sends_.giveBack(send);
}

}  // namespace braid
