#include "net/send_comm.h"

#include <algorithm>

#include "common/tags.h"

namespace braid {
namespace {

// Stands in where an empty message has no registration.
const Memory kNoMemory;

}  // namespace

SendComm::SendComm(const std::shared_ptr<Connection>& connection, const Settings& settings, const Clock& clock,
                   Log& log, telemetry::Publisher& publisher)
    : Comm("connection to " + connection->peer, connection, clock, publisher),
      routes_(*connection, nullptr),
      primary_(*routes_[0].transport),
      scheduler_(routes_, *connection, settings.slicing, clock, stager_, recorder_.tracer()),
      manager_(routes_, *connection, completions_, scheduler_, nextCts_, settings, log, publisher.totals) {}

Request* SendComm::send(std::span<const std::byte> message, int tag, const Memory* memory, void* profilerParent) {
  return call([&] {
    Request* request = nullptr;
    if (!sends_.exhausted()) {
      request =
          recorder_.watchesNext() ? sendWatched(message, tag, memory, profilerParent) : tryToSend(message, tag, memory);
      if (request == nullptr) recorder_.uncount();
    }
    declined_ = request == nullptr;
    return request;
  });
}

Request* SendComm::sendWatched(std::span<const std::byte> message, int tag, const Memory* memory,
                               void* profilerParent) {
  const telemetry::MessageInfo watched{message.size(), tag, profilerParent};
  telemetry::Mark& mark = sends_.next().mark;
  recorder_.onOffered(mark, {&watched, 1});
  Request* const request = tryToSend(message, tag, memory);
  request != nullptr ? recorder_.onTaken(mark, {&watched, 1}) : recorder_.onDeclined(mark);
  return request;
}

Request* SendComm::write(std::span<const std::byte> bytes, const Memory& memory, const RemoteMemory& to,
                         uint32_t slot) {
  return call([&]() -> Request* {
    if (sends_.exhausted() || (memory.inPlace() & to.keyed & routes_.active()) == 0) return nullptr;
    Send& send = sends_.take();
    if (recorder_.watchesNext()) {
      const telemetry::MessageInfo watched{bytes.size(), kWriteTag};
      recorder_.onOffered(send.mark, {&watched, 1});
      recorder_.onTaken(send.mark, {&watched, 1});
    }
    send.data = bytes.data();
    send.memory = &memory;
    send.undelivered = send.size = bytes.size();
    send.unwritten = 0;
    send.buffer = Message::kFirstWrite + slot;
    send.cts = {.address = to.address, .keyed = static_cast<uint8_t>(to.keyed), .keys = to.keys};
    send.awaitsSiblings = true;
    scheduler_.add(send);
    return &send;
  });
}

// A request that has been given back stays as it is until its owner takes another.
std::optional<uint32_t> SendComm::finishWrite(Request& write) {
  if (!test(write, nullptr)) return std::nullopt;
  const auto& send = static_cast<const Send&>(write);
  return send.size - send.unwritten;
}

// Looking for new CTS messages may take a system call, so those that are here come first.
Request* SendComm::tryToSend(std::span<const std::byte> message, int tag, const Memory* memory) {
  if (oldestCts_ != nextCts_ || primary_.traits.eagerBytes != 0) {
    if (Request* request = match(message, tag, memory)) return request;
  }
  receiveCts();
  if (Request* request = match(message, tag, memory)) return request;
  primary_.requestCts();
  progress();
  manager_.peer.throwIfLeft();
  return nullptr;
}

Request* SendComm::match(std::span<const std::byte> message, int tag, const Memory* memory) {
  Sequence buffer = oldestCts_;
  while (buffer != nextCts_ && (matched_[buffer % kMaxMessages] || cts_[buffer % kMaxMessages].tag != tag)) ++buffer;
  const Cts* const cts = buffer != nextCts_ ? &cts_[buffer % kMaxMessages] : nullptr;
  if (cts != nullptr && message.size() > cts->capacity) throwOversized(message.size(), tag, cts->capacity);
  if (primary_.traits.eagerBytes != 0 && (memory == nullptr || !memory->onGpu)) {
    if (Request* request = sendEager(message, tag, memory, buffer)) return request;
  }
  if (cts == nullptr) return nullptr;

  if (!message.empty() && (memory == nullptr || !memory->covers(message.data(), message.size())))
    throw Error(Fault::kUsage, "a message of {} bytes lies outside its registered memory", message.size());
  Send& send = sends_.take();
  send.data = message.data();
  send.memory = message.empty() ? &kNoMemory : memory;
  send.undelivered = send.size = message.size();
  send.buffer = buffer;
  send.cts = *cts;
  send.download = 0;
  markMatched(buffer);
  send.awaitsSiblings = hasUnmatchedSibling(buffer);
  scheduler_.add(send);
  return &send;
}

void SendComm::markMatched(Sequence buffer) {
  matched_[buffer % kMaxMessages] = true;
  while (oldestCts_ != nextCts_ && matched_[oldestCts_ % kMaxMessages]) matched_[oldestCts_++ % kMaxMessages] = false;
}

// Siblings are the buffers of one receive. Under PXN, NCCL offers their messages in a row.
bool SendComm::hasUnmatchedSibling(Sequence buffer) const {
  for (Sequence later = buffer; cts_[later % kMaxMessages].continues != 0;) {
    if (++later == nextCts_ || (later >= oldestCts_ && !matched_[later % kMaxMessages])) return true;
  }
  for (Sequence earlier = buffer; earlier > oldestCts_ && cts_[--earlier % kMaxMessages].continues != 0;) {
    if (!matched_[earlier % kMaxMessages]) return true;
  }
  return false;
}

// A CTS may come on any open route, and after a fault it may come again.
void SendComm::receiveCts() {
  Sequence end = nextCts_;
  for (Transport* transport : routes_.openTransports())
    end = transport->receiveCts(end, oldestCts_ + kMaxMessages, cts_);
  while (nextCts_ != end) {
    const Cts& cts = cts_[nextCts_++ % kMaxMessages];
    if (cts.capacity > kMaxMessageBytes)
      throw Error(Fault::kRemote, "the peer sent a CTS for a buffer of {} bytes", cts.capacity);
    if (tagsAhead_.empty()) continue;
    if (const auto ahead = std::ranges::find(tagsAhead_, cts.tag); ahead != tagsAhead_.end()) {
      tagsAhead_.erase(ahead);
      markMatched(nextCts_ - 1);
    }
  }
}

// `buffer` is the one that it has matched, or else the first whose CTS has not come.
Request* SendComm::sendEager(std::span<const std::byte> message, int tag, const Memory* memory, Sequence buffer) {
  mixedTags_ |= std::exchange(lastTag_, tag).value_or(tag) != tag;
  const bool needsCredit = (nextCts_ != 0 && cts_[(nextCts_ - 1) % kMaxMessages].credit.mayNeedCredit()) ||
                           routes_[routes_.controlLane.value_or(0)].shared->rate.rail().link.loss->level() != 0;
  const bool isRegistered = memory != nullptr && memory->covers(message.data(), message.size());
  const bool mayBeLarge = isRegistered && !needsCredit && !mixedTags_;
  if (!primary_.sendEager({tag, buffer, message, mayBeLarge, scheduler_.routesAreAlike()})) return nullptr;
  buffer != nextCts_ ? markMatched(buffer) : tagsAhead_.push_back(tag);
  Send& send = sends_.take();
  send.size = message.size();
  send.memory = memory;
  send.buffer = buffer;
  eagerBytes_ += message.size();
  if (message.size() > primary_.traits.eagerBytes) scheduler_.onBypassed(*routes_.controlLane);
  RailStatus& rail = routes_[*routes_.controlLane].shared->rail;
  rail.sent.fetch_add(message.size(), std::memory_order_relaxed);
  if (telemetry::Tracer* tracer = recorder_.tracer()) tracer->onEagerLeft(send.mark, rail.index);
  pendingEager_.push_back(&send);
  advanceEager();
  return &send;
}

void SendComm::advanceEager() {
  const EagerProgress progress = primary_.advanceEager(manager_.peer.isLeaving());
  hasEagerOut_ = progress.unfinished != 0 || !progress.isWritten;
  const auto finished = std::span(pendingEager_).first(pendingEager_.size() - progress.unfinished);
  for (Send* send : finished) {
    send->done = true;
    send->memory = nullptr;
    if (telemetry::Tracer* tracer = recorder_.tracer()) tracer->onDone(send->mark);
  }
  pendingEager_.erase(pendingEager_.begin(), pendingEager_.begin() + std::ssize(finished));
}

[[gnu::flatten]] void SendComm::progress() {
  if (hasEagerOut_) advanceEager();
  poll(routes_, [this] { scheduler_.complete(completions_); });
  scheduler_.advance();
}

void SendComm::release(Request& request, int* sizes) {
  auto& send = static_cast<Send&>(request);
  if (sizes != nullptr) *sizes = static_cast<int>(send.size);
  sends_.giveBack(send);
}

void SendComm::onTick(bool /*unpolled*/, Time now) {
  advanceEager();
  if (hasEagerOut_ && routes_.controlLane) scheduler_.onBypassed(*routes_.controlLane);
  scheduler_.tick(now);
}

StagingGate::Unfinished SendComm::unfinished() const {
  Sequence oldest = nextCts_;
  for (const Send& send : sends_.all()) oldest = send.memory != nullptr ? std::min(oldest, send.buffer) : oldest;
  return {oldest, nextCts_};
}

bool SendComm::uses(const Memory& memory) const {
  return std::ranges::any_of(sends_.all(), [&](const Send& send) { return send.memory == &memory; });
}

// A CTS that a closing socket has not read resets it, and that discards what the kernel still holds.
bool SendComm::mayClose(Time /*now*/) {
  receiveCts();
  return primary_.eagerIsReceived();
}

void SendComm::halt() {
  routes_.halt();
  scheduler_.abandon();
}

telemetry::Wait SendComm::awaited() const {
  return hasEagerOut_ ? telemetry::Wait::kAcknowledgement : scheduler_.awaited();
}

void SendComm::describe(telemetry::ConnectionRecord& record) const {
  const auto routes = std::span(record.routes).first(record.routeCount);
  scheduler_.describe(routes);
  record.bytes = eagerBytes_;
  for (const telemetry::RouteRecord& route : routes) record.bytes += route.bytes;
}

}  // namespace braid
