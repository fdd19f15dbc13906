#include "tcp/lane.h"

#include <algorithm>

#include "base/error.h"
#include "lane/lifeline.h"

namespace braid::tcp {
namespace {

iovec restOf(const void* data, size_t size, size_t done) {
  done = std::min(done, size);
  return {const_cast<std::byte*>(static_cast<const std::byte*>(data)) + done, size - done};
}

}  // namespace

void Lane::halt() {
  membership_.reset();
  hangUp(socket_.descriptor());
}

void Lane::pump() noexcept {
  if (failed_.load(std::memory_order_relaxed)) return;
  try {
    move();
  } catch (const std::exception& caught) {
    failure_ = Error::from(caught);
    failed_.store(true, std::memory_order_release);
  }
}

void OutboundLane::post(std::span<const Slice> chain) {
  for (const Slice& slice : chain) {
    [[maybe_unused]] const bool hadRoom = queue_.push(slice);
    assert(hadRoom);
  }
  posted_ += chain.size();
  kick();
}

uint32_t OutboundLane::takeDelivered() {
  const Error* failed = failure();
  const uint32_t delivered = acknowledged_.load(std::memory_order_acquire) - reported_;
  if (delivered == 0 && failed != nullptr && busy()) throw Error(*failed);
  reported_ += delivered;
  return delivered;
}

void OutboundLane::move() {
  bool wrote = false;
  do {
    readAcknowledgements();
    wrote = writeSlice();
  } while (wrote);
}

// True if a slice was finished.
bool OutboundLane::writeSlice() {
  if (Slice next; !writing_ && queue_.pop(next)) writing_ = next;
  if (!writing_) return false;
  const SliceFrame frame{writing_->buffer, writing_->offset, writing_->length, writing_->total};
  while (written_ < sizeof frame + frame.length) {
    const std::array parts{restOf(&frame, sizeof frame, written_),
                           restOf(writing_->source, frame.length, std::max(written_, sizeof frame) - sizeof frame)};
    const size_t count = socket_.send(parts);
    if (count == 0) return false;
    written_ += count;
  }
  writing_.reset();
  written_ = 0;
  ++finished_;
  return true;
}

// Reads until it would block, since an end of stream behind the last byte makes no event of its own.
void OutboundLane::readAcknowledgements() {
  std::array<std::byte, kMaxSlicesPerLane> marks;
  for (uint32_t acknowledged = acknowledged_.load(std::memory_order_relaxed); acknowledged != finished_;) {
    const size_t count = socket_.receive(marks);
    if (count == 0) return;
    if (count > finished_ - acknowledged)
      throw Error(Fault::kRemote, "the peer acknowledged a slice that was not sent");
    acknowledged += count;
    acknowledged_.store(acknowledged, std::memory_order_release);
  }
}

void Targets::open(Sequence buffer, const Advert& advert) {
  Target& target = targets_[buffer % kMaxMessages];
  target.address.store(advert.address);
  target.identity.store(uint64_t{buffer} << 32 | advert.capacity);
}

void Targets::close(Sequence buffer) { targets_[buffer % kMaxMessages].identity.store(kClosed); }

std::byte* Targets::locate(const SliceFrame& frame) const {
  const Target& target = targets_[frame.buffer % kMaxMessages];
  const uint64_t identity = target.identity.load();
  const uint64_t address = target.address.load();
  if (identity == kClosed || identity >> 32 != frame.buffer || identity != target.identity.load()) {
    throw Error(Fault::kRemote, "the peer sent a slice for buffer {}, which is not posted", frame.buffer);
  }
  const auto capacity = static_cast<uint32_t>(identity);
  if (uint64_t{frame.offset} + frame.length > capacity) {
    throw Error(Fault::kRemote, "the peer sent {} bytes at offset {} for a buffer of {}", frame.length, frame.offset,
                capacity);
  }
  return reinterpret_cast<std::byte*>(address + frame.offset);
}

bool InboundLane::takeArrival(Arrival& arrival) {
  const Error* failed = failure();
  if (arrivals_.pop(arrival)) return true;
  if (failed != nullptr) throw Error(*failed);
  if (blocked_.load(std::memory_order_relaxed)) kick();
  return false;
}

void InboundLane::move() {
  acknowledge();
  while (reading_ || readFrame()) {
    if (!readPayload()) return;
    const bool handedOver = arrivals_.push(*reading_);
    blocked_.store(!handedOver, std::memory_order_relaxed);
    if (!handedOver) return;
    reading_.reset();
  }
}

bool InboundLane::readFrame() {
  while (frameBytes_ < sizeof frame_) {
    if (ended_) return false;
    try {
      const size_t count = socket_.receive(std::as_writable_bytes(std::span(&frame_, 1)).subspan(frameBytes_));
      if (count == 0) return false;
      frameBytes_ += count;
    } catch (const Error&) {
      if (frameBytes_ != 0) throw;
      ended_ = true;  // between slices, a sender is free to leave
    }
  }
  unread_ = {targets_.locate(frame_), frame_.length};
  reading_ = {.slot = frame_.buffer % kMaxMessages, .slices = 1, .length = frame_.length, .total = frame_.total};
  frameBytes_ = 0;
  if (unread_.empty()) {
    ++owed_;
    acknowledge();
  }
  return true;
}

// The call that ends a payload also brings the next frame.
bool InboundLane::readPayload() {
  while (!unread_.empty()) {
    const std::array parts{iovec{unread_.data(), unread_.size()}, iovec{&frame_, sizeof frame_}};
    const size_t count = socket_.receive(parts);
    if (count == 0) return false;
    const size_t payload = std::min(count, unread_.size());
    frameBytes_ = count - payload;
    unread_ = unread_.subspan(payload);
    // Before the arrival is handed over, because the caller may close as soon as it is.
    if (unread_.empty()) {
      ++owed_;
      acknowledge();
    }
  }
  return true;
}

void InboundLane::acknowledge() {
  static constexpr std::array<std::byte, kMaxSlicesPerLane> kMarks{};
  if (owed_ > kMarks.size()) throw Error(Fault::kRemote, "the peer sent more slices than a lane holds");
  if (owed_ != 0) owed_ -= socket_.send(std::span(kMarks).first(owed_));
}

}  // namespace braid::tcp
