#include "net/transport/tcp/stream.h"

#include <sys/epoll.h>

#include "net/transport/keepalive.h"

namespace braid::tcp {
namespace {

// Writing this much takes about as long as waking a worker.
constexpr uint32_t kLightSliceBytes = 64 << 10;

iovec restOf(const void* data, size_t size, size_t done) {
  done = std::min(done, size);
  return {const_cast<std::byte*>(static_cast<const std::byte*>(data)) + done, size - done};
}

}  // namespace

void Stream::halt() {
  registration_.reset();
  hangUp(socket_.descriptor());
}

void Stream::abort() {
  registration_.reset();
  socket_.abort();
}

size_t Stream::receive(std::span<const iovec> parts) {
  if (!readable_ && !ended_) return 0;
  size_t room = 0;
  for (const iovec& part : parts) room += part.iov_len;
  const size_t count = socket_.receive(parts);
  readable_ = count == room;
  return count;
}

size_t Stream::send(const auto& bytes, size_t size) {
  if (mute_.load(std::memory_order_relaxed)) return size;
  try {
    return socket_.send(bytes);
  } catch (const StreamError& error) {
    mute_ = true;
    onError(error);
    return size;
  }
}

void Stream::report(Completions& completions, Completion completion) const {
  completion.route = id_.route;
  completion.lane = id_.lane;
  completions.push_back(completion);
}

void Stream::reportCredit(Completions& completions) {
  if (credit_.load(std::memory_order_relaxed) != 0)
    report(completions, {.kind = Completion::kCredit, .count = credit_.exchange(0)});
}

void Stream::pump(uint32_t events) noexcept {
  if (stopped_) return;
  readable_ |= (events & EPOLLIN) != 0;
  ended_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  try {
    return move();
  } catch (const StreamError& error) {
    onError(error);
  } catch (const std::exception& caught) {
    violation_ = Error::from(caught);
    violated_.store(true, std::memory_order_release);
  }
  stopped_ = true;
}

// The sending end.

void SendStream::post(std::span<const Slice> slices, bool alone) {
  for (const Slice& slice : slices) {
    const Message& message = *slice.message;
    const SliceFrame frame{static_cast<uint32_t>(message.buffer), slice.offset, slice.length, slice.isLast(),
                           slice.scheduled ? SliceFrame::kScheduled : SliceFrame::kUnscheduled};
    const auto* const payload = reinterpret_cast<std::byte*>(message.memory->onHost(message.data) + slice.offset);
    [[maybe_unused]] const bool hadRoom = slices_.push({frame, payload});
    assert(hadRoom);
  }
  if (alone && slices.front().length <= kLightSliceBytes) return registration_->runInline();
  registration_->kick();
}

// The acknowledgements that have come are read first, since a receiver that has closed cannot repeat them.
void SendStream::abort() {
  registration_.reset();
  ended_ = true;  // no more events will come
  try {
    readAcks();
  } catch (const StreamError& error) {
    onError(error);
  }
  Stream::abort();
}

void SendStream::collect(Completions& completions) {
  throwIfViolated();
  const uint32_t acknowledged = acknowledged_.load(std::memory_order_acquire);
  if (const uint32_t slices = acknowledged - std::exchange(reported_, acknowledged); slices != 0)
    report(completions, {.kind = Completion::kDelivered, .count = slices});
  reportCredit(completions);
}

bool SendStream::sendControl(ControlMessage message) {
  if (!controls_.push({{.buffer = message.encode(), .kind = SliceFrame::kControl}})) return false;
  registration_->kick();
  return true;
}

Credit SendStream::sendCredit(Credit credit) {
  unasked_ += credit;
  registration_->kick();
  return credit;
}

void SendStream::move() {
  do {
    readAcks();
  } while ((writing_ || startFrame()) && writeFrame());
}

bool SendStream::startFrame() {
  Outgoing next{{.kind = SliceFrame::kNoSlice}};
  const Credit asks = unasked_.exchange(0);
  if (!controls_.pop(next) && !slices_.pop(next) && asks == 0) return false;
  ungranted_ += next.frame.asks = asks;
  writing_ = next;
  return true;
}

// Returns true once it is finished.
bool SendStream::writeFrame() {
  const auto& [frame, payload] = *writing_;
  while (written_ < sizeof frame + frame.length) {
    const std::array parts{restOf(&frame, sizeof frame, written_),
                           restOf(payload, frame.length, std::max(written_, sizeof frame) - sizeof frame)};
    const size_t count = send(parts, sizeof frame + frame.length - written_);
    if (count == 0) return false;
    written_ += count;
  }
  if (frame.kind < SliceFrame::kNoSlice) ++finished_;
  writing_.reset();
  written_ = 0;
  return true;
}

// Only a route's first lane carries control messages, so only that has anything to read while it is idle.
void SendStream::readAcks() {
  std::array<std::byte, 2 * kMaxSlicesPerLane> room;
  for (uint32_t acknowledged = acknowledged_.load(std::memory_order_relaxed);
       acknowledged != finished_ || id_.lane == 0;) {
    const auto bytes = std::span(room).first(receive(room));
    if (bytes.empty()) return;
    uint32_t slices = 0;
    Credit credit = 0;
    for (const std::byte byte : bytes) {
      const auto value = std::to_integer<uint8_t>(byte);
      if (value == AckByte::kSliceInPlace) {
        ++slices;
      } else if (value <= AckByte::kMostCredit) {
        credit += value;
      } else {
        if (value >= AckByte::kControlStart) control_ = controlBytes_ = 0;
        control_ = control_ << AckByte::kControlBits | value % bit(AckByte::kControlBits);
        if (++controlBytes_ == AckByte::kControlBytes) onControl(control_);
      }
    }
    if (slices > finished_ - acknowledged)
      throw Error(Fault::kRemote, "the peer acknowledged a slice that was not sent");
    if (credit > ungranted_) throw Error(Fault::kRemote, "the peer granted credit that was not asked for");
    ungranted_ -= credit;
    credit_ += credit;
    acknowledged += slices;
    acknowledged_.store(acknowledged, std::memory_order_release);
  }
}

// The receiving end.

void RecvStream::collect(Completions& completions) {
  const size_t before = completions.size();
  for (Completion arrival; arrivals_.pop(arrival);) report(completions, arrival);
  reportCredit(completions);
  if (!registration_) {
    // A stream that was stopped may hold one more, which is whole and found no room.
    if (reading_ && unread_.empty()) report(completions, *std::exchange(reading_, std::nullopt));
    return;
  }
  if (completions.size() == before) throwIfViolated();  // what came before a violation still counts
  if (blocked_.load(std::memory_order_relaxed)) registration_->kick();
}

size_t RecvStream::sendAckBytes(std::span<const std::byte> bytes) { return send(bytes, bytes.size()); }

Credit RecvStream::sendCredit(Credit credit) {
  std::array<std::byte, 128> bytes;
  bytes.fill(std::byte{AckByte::kMostCredit});
  credit = std::min<Credit>(credit, bytes.size() * AckByte::kMostCredit);
  const size_t count = (credit + AckByte::kMostCredit - 1) / AckByte::kMostCredit;
  bytes[count - 1] = static_cast<std::byte>(credit - (count - 1) * AckByte::kMostCredit);
  return std::min<Credit>(credit, sendAckBytes(std::span(bytes).first(count)) * AckByte::kMostCredit);
}

bool RecvStream::sendControl(ControlMessage message) {
  std::array<std::byte, AckByte::kControlBytes> bytes;
  for (uint32_t i = 0; i < bytes.size(); ++i) {
    const uint32_t shift = (bytes.size() - 1 - i) * AckByte::kControlBits;
    const uint32_t bits = (message.encode() >> shift) % bit(AckByte::kControlBits);
    bytes[i] = static_cast<std::byte>((i == 0 ? AckByte::kControlStart : AckByte::kControlRest) | bits);
  }
  return sendAckBytes(bytes) == bytes.size();
}

void RecvStream::move() {
  acknowledge(0);
  while (reading_ || readFrame()) {
    if (!reading_) continue;
    if (!readPayload()) return;
    const bool handedOver = arrivals_.push(*reading_);
    blocked_.store(!handedOver, std::memory_order_relaxed);
    if (!handedOver) return;
    reading_.reset();
  }
}

bool RecvStream::readFrame() {
  while (frameBytes_ < sizeof frame_) {
    try {
      const size_t count = receive(std::as_writable_bytes(std::span(&frame_, 1)).subspan(frameBytes_));
      if (count == 0) return false;
      frameBytes_ += count;
    } catch (const StreamError& error) {
      if (frameBytes_ != 0 || error.outOfMemory || (id_.lane == 0 && !error.orderly)) throw;
      return false;  // between slices, a sender is free to leave, or to replace the lane
    }
  }
  frameBytes_ = 0;
  if (frame_.asks != 0) credit_ += frame_.asks;
  if (frame_.kind == SliceFrame::kControl) onControl(frame_.buffer);
  if (frame_.kind >= SliceFrame::kNoSlice) return true;
  unread_ = {locate(frame_), frame_.length};
  reading_ = {.kind = Completion::kArrived,
              .last = frame_.last != 0,
              .scheduled = frame_.kind == SliceFrame::kScheduled,
              .count = frame_.length,
              .buffer = frame_.buffer % kMaxMessages,
              .offset = frame_.offset};
  if (unread_.empty()) acknowledge(1);
  return true;
}

// Throws unless all of the slice lies in a posted buffer. The slot may be reused meanwhile, so it is read twice.
std::byte* RecvStream::locate(const SliceFrame& frame) const {
  const PostedBuffers::Slot& slot = posted_.slots[frame.buffer % kMaxMessages];
  const uint64_t posted = slot.sequenceAndCapacity.load(std::memory_order_acquire);
  const uintptr_t address = slot.hostAddress.load(std::memory_order_acquire);
  if (posted == PostedBuffers::kClosed || posted >> 32 != frame.buffer || posted != slot.sequenceAndCapacity.load())
    throw Error(Fault::kRemote, "the peer sent a slice for buffer {}, which is not posted", frame.buffer);
  const auto capacity = static_cast<uint32_t>(posted);
  if (uint64_t{frame.offset} + frame.length > capacity) {
    throw Error(Fault::kRemote, "the peer sent {} bytes at offset {} for a buffer of {}", frame.length, frame.offset,
                capacity);
  }
  if (address == 0 && frame.length != 0)
    throw Error(Fault::kRemote, "only TCP is left, and it cannot carry this GPU memory");
  return reinterpret_cast<std::byte*>(address + frame.offset);
}

// The call that ends a payload also brings the next frame.
bool RecvStream::readPayload() {
  while (!unread_.empty()) {
    const std::array parts{iovec{unread_.data(), unread_.size()}, iovec{&frame_, sizeof frame_}};
    const size_t count = receive(parts);
    if (count == 0) return false;
    const size_t payload = std::min(count, unread_.size());
    frameBytes_ = count - payload;
    unread_ = unread_.subspan(payload);
    // A bad address shows only in the next call, and makes no event.
    readable_ |= !unread_.empty();
    // This comes before the arrival is handed over, because the caller may close as soon as it is.
    if (unread_.empty()) acknowledge(1);
  }
  return true;
}

void RecvStream::acknowledge(uint32_t slices) {
  static constexpr std::array<std::byte, kMaxSlicesPerLane> kAcks{};
  owed_ += slices;
  if (owed_ > kAcks.size()) throw Error(Fault::kRemote, "the peer sent more slices than a lane holds");
  if (owed_ != 0) owed_ -= sendAckBytes(std::span(kAcks).first(owed_));
}

}  // namespace braid::tcp
