#include "net/rma/link.h"

namespace braid::rma {
namespace {

Error deregisteredInUse(WindowId id) { return {Fault::kUsage, "aborted: window {} was deregistered while in use", id}; }

}  // namespace

Link::Link(SendComm& out, RecvComm& in, std::span<std::byte> buffers, int rank, int peer)
    : out_(out),
      in_(in),
      takesWrites_(out.takesWrites() && in.takesWrites()),
      memory_{rank, peer},
      origin_(out, memory_, buffers.first(kBufferBytes / 2)),
      target_(in, memory_, origin_, buffers.last(kBufferBytes / 2)) {}

// Windows. Registering is slow, so it happens outside the lock.

Registrations Link::registerBoth(const MemoryRange& out, const MemoryRange& in) {
  Memory* const first = out_.registerMemory(out);
  try {
    return {first, in_.registerMemory(in)};
  } catch (...) {
    out_.deregisterMemory(first);
    throw;
  }
}

LocalWindow Link::prepare(const WindowMemory& memory, GpuPath* gpu, bool staged) {
  Registrations slots = memory_.slots;
  if (staged && slots.out == nullptr) {
    slots = registerBoth({gpu->outbound.all().data(), gpu->outbound.all().size()},
                         {gpu->inbound.all().data(), gpu->inbound.all().size()});
  }
  if (gpu != nullptr) {
    const std::lock_guard lock(mutex_);
    memory_.gpu = gpu;
    memory_.slots = slots;
  }
  const MemoryRange range{memory.data, memory.bytes, memory.onGpu, memory.dmaBuf, memory.dmaBufOffset};
  return {memory, staged ? Registrations{} : registerBoth(range, range), gpu != nullptr};
}

void Link::discard(const LocalWindow& prepared) noexcept {
  if (prepared.registered.out == nullptr) return;
  out_.deregisterMemory(prepared.registered.out);
  in_.deregisterMemory(prepared.registered.in);
}

void Link::add(WindowId id, const LocalWindow& prepared) {
  const std::lock_guard lock(mutex_);
  memory_.newest = id;
  origin_.announce(id, memory_.windows[id] = prepared);
}

bool Link::uses(WindowId id) {
  const std::lock_guard lock(mutex_);
  return origin_.uses(id) || target_.uses(id);
}

void Link::stopSendingFrom(WindowId id) {
  const std::lock_guard lock(mutex_);
  if (origin_.uses(id)) failSending(deregisteredInUse(id));
}

void Link::remove(WindowId id) {
  std::unique_lock lock(mutex_);
  if (origin_.uses(id) || target_.uses(id)) failBoth(deregisteredInUse(id));
  const auto removed = memory_.windows.extract(id);
  origin_.withdraw(id);
  lock.unlock();
  if (removed) discard(removed.mapped());
}

// Traffic.

Ticket Link::post(const Operation& operation) {
  const std::lock_guard lock(mutex_);
  try {
    return origin_.post(operation);
  } catch (const std::exception& caught) {
    failSending(Error::from(caught));
    return origin_.posted() + 1;
  }
}

// What has come may be owed an answer.
PeerStatus Link::progress() {
  const std::lock_guard lock(mutex_);
  const bool hasSent = send();
  const bool hasReceived = receive();
  if (hasReceived) send();
  PeerStatus status = describe();
  status.moved = hasSent || hasReceived;
  return status;
}

PeerStatus Link::status() {
  const std::lock_guard lock(mutex_);
  return describe();
}

bool Link::send() {
  try {
    return !sendFailure_ && origin_.advance();
  } catch (const std::exception& caught) {
    isGone_ |= out_.peerHasClosed();
    failSending(Error::from(caught));
    return true;
  }
}

bool Link::receive() {
  try {
    return !receiveFailure_ && target_.advance();
  } catch (const std::exception& caught) {
    isGone_ = in_.peerHasClosed() && target_.isIdle();
    failBoth(Error::from(caught));
    return true;
  }
}

PeerStatus Link::describe() const {
  return {.posted = origin_.posted(),
          .sent = origin_.sent(),
          .landed = origin_.landed(),
          .getsDone = origin_.getsDone(),
          .isIdle = (sendFailure_ || origin_.isIdle()) && target_.isIdle(),
          .hasBulk = origin_.hasBulk() || target_.hasBulk(),
          .hasLeft = target_.peerHasLeft(),
          .isGone = isGone_,
          .sendFailure = sendFailure_ ? &*sendFailure_ : nullptr,
          .receiveFailure = receiveFailure_ ? &*receiveFailure_ : nullptr};
}

// Failure. The slots may go to other peers, and the windows back to the program, only when nothing touches them.

void Link::end(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (!sendFailure_) sendFailure_ = cause;
  if (!receiveFailure_) receiveFailure_ = cause;
}

void Link::failSending(const Error& cause) {
  if (sendFailure_) return;
  sendFailure_ = cause.within(text("sending to rank {}", memory_.peer));
  out_.abort(cause);
  if (memory_.gpu != nullptr) memory_.gpu->copier->settle();
  origin_.abandon();
}

// Without the peer's reports, nothing more can be sent either.
void Link::failBoth(const Error& cause) {
  if (!receiveFailure_) {
    receiveFailure_ = cause.within(text("receiving from rank {}", memory_.peer));
    in_.abort(cause);
    if (memory_.gpu != nullptr) memory_.gpu->copier->settle();
    target_.abandon();
  }
  failSending(cause);
}

}  // namespace braid::rma
