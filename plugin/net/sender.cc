#include "net/sender.h"

#include <algorithm>

namespace braid {
namespace {

// Stands in where an empty message has no registration.
const Memory kNoMemory;

}  // namespace

Sender::Sender(Established<SendLanes> established, bool maySplit, const Clock& clock)
    : Connection("connection to " + established.peer),
      lanes_(std::move(established.lanes)),
      supply_(std::move(established.supply)),
      eagerLimit_(established.traits.eagerBytes),
      eagerBytes_(established.eagerBytes),
      dispatcher_(*lanes_, supply_.get(), established.traits, established.routes, maySplit, clock) {
  tagsAhead_.reserve(kEagerWindowMessages);
}

Request* Sender::send(std::span<const std::byte> message, int tag, const Memory* memory) {
  return call([&]() -> Request* {
    if (sends_.exhausted()) return nullptr;
    if (Request* request = start(message, tag, memory)) return request;
    lanes_->pollAdverts(*this);
    if (Request* request = start(message, tag, memory)) return request;
    advance();
    throwIfPeerLeft();
    return nullptr;
  });
}

Request* Sender::start(std::span<const std::byte> message, int tag, const Memory* memory) {
  const std::optional<Sequence> buffer = findOffer(tag, message.size());
  if (eagerLimit_ != 0 && message.size() <= eagerLimit_) {
    if (Request* request = sendEager(message, tag, buffer)) return request;
  }
  return buffer ? sendSliced(message, memory, *buffer) : nullptr;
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
  if (!lanes_->sendEager({tag, buffer.value_or(nextOffer_), message})) return nullptr;
  if (buffer) {
    takeOffer(*buffer);
  } else {
    tagsAhead_.push_back(tag);
  }
  eagerFlushed_ = lanes_->flushEager();
  eagerBytes_->sent.fetch_add(message.size(), std::memory_order_relaxed);
  Send& send = newSend(message.size());
  send.done = true;
  return &send;
}

Request* Sender::sendSliced(std::span<const std::byte> message, const Memory* memory, Sequence buffer) {
  const Advert& advert = takeOffer(buffer);
  RouteMask routes = dispatcher_.openRoutes();
  if (!message.empty()) {
    if (memory == nullptr || !memory->covers(message.data(), message.size())) {
      throw Error(Fault::kUsage, "a message of {} bytes lies outside its registered memory", message.size());
    }
    routes &= memory->routes.load(std::memory_order_acquire) & advert.routes;
    if (routes == 0) throw Error(Fault::kUsage, "no route reaches both ends' GPU memory; set BRAID_GPUDIRECT=off");
  }
  Send& send = newSend(message.size());
  send.data = message.data();
  send.memory = message.empty() ? &kNoMemory : memory;
  send.buffer = buffer;
  send.advert = advert;
  send.routes = routes;
  dispatcher_.add(send);
  return &send;
}

Send& Sender::newSend(size_t size) {
  Send& send = sends_.take();
  send = {};
  send.connection = this;
  send.size = static_cast<uint32_t>(size);
  return send;
}

void Sender::onAdvert(const Advert& advert) {
  if (nextOffer_ - oldestOffer_ == kMaxMessages) throw Error(Fault::kRemote, "the peer advertised too many buffers");
  if (advert.capacity > kMaxMessageBytes) {
    throw Error(Fault::kRemote, "the peer advertised a buffer of {} bytes", advert.capacity);
  }
  const Sequence buffer = nextOffer_++;
  offers_[buffer % kMaxMessages] = {advert, false};
  if (const auto ahead = std::find(tagsAhead_.begin(), tagsAhead_.end(), advert.tag); ahead != tagsAhead_.end()) {
    tagsAhead_.erase(ahead);
    takeOffer(buffer);
  }
}

void Sender::advance() {
  lanes_->pollDeliveries(*this);
  dispatcher_.advance();
}

void Sender::tend(bool /*neglected*/) {
  eagerFlushed_ = lanes_->flushEager();
  dispatcher_.tend();
}

bool Sender::uses(const Memory& memory) const {
  const auto& all = sends_.all();
  return std::any_of(all.begin(), all.end(), [&](const Send& send) { return send.memory == &memory; });
}

void Sender::retire(Request& request, int* sizes) {
  auto& send = static_cast<Send&>(request);
  if (sizes != nullptr) *sizes = static_cast<int>(send.size);
  sends_.giveBack(send);
}

}  // namespace braid
