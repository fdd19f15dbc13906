#include "tcp/lane.h"

#include <sys/epoll.h>

#include <algorithm>

#include "common/error.h"

namespace braid::tcp {
namespace {

// Writing this much takes about as long as waking a worker.
constexpr uint32_t kLightSliceBytes = 64 << 10;

iovec restOf(const void* data, size_t size, size_t done) {
  done = std::min(done, size);
  return {const_cast<std::byte*>(static_cast<const std::byte*>(data)) + done, size - done};
}

}  // namespace

void Lane::halt() {
  membership_.reset();
  hangUp(socket_.descriptor());
}

void Lane::abort() {
  membership_.reset();
  socket_.abort();
}

size_t Lane::receive(std::span<const iovec> parts) {
  if (!readable_ && !ended_) return 0;
  size_t room = 0;
  for (const iovec& part : parts) room += part.iov_len;
  const size_t count = socket_.receive(parts);
  readable_ = count == room;
  return count;
}

void Lane::pump(uint32_t events) noexcept {
  if (stopped_) return;
  readable_ |= (events & EPOLLIN) != 0;
  ended_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  try {
    return move();
  } catch (const Breakage& breakage) {
    onBreakage(breakage);
  } catch (const std::exception& caught) {
    violation_ = Error::from(caught);
    violated_.store(true, std::memory_order_release);
  }
  stopped_ = true;
}

void OutboundLane::post(std::span<const Slice> chain, bool alone) {
  for (const Slice& slice : chain) {
    [[maybe_unused]] const bool hadRoom = queue_.push(slice);
    assert(hadRoom);
  }
  alone&& chain.front().length <= kLightSliceBytes ? lendAHand() : kick();
}

void OutboundLane::abort() {
  leavePool();
  readWithoutEvents();
  try {
    readAnswers();
  } catch (const Breakage& breakage) {
    onBreakage(breakage);
  }
  Lane::abort();
}

bool OutboundLane::tell(Note note) {
  if (!notes_.push(note.encode())) return false;
  kick();
  return true;
}

uint32_t OutboundLane::takeDelivered() {
  throwIfViolated();
  const uint32_t acknowledged = acknowledged_.load(std::memory_order_acquire);
  return acknowledged - std::exchange(reported_, acknowledged);
}

void OutboundLane::ask(Credit credit) {
  unasked_ += credit;
  kick();
}

void OutboundLane::move() {
  do {
    readAnswers();
  } while ((writing_ || startFrame()) && writeFrame());
}

bool OutboundLane::startFrame() {
  const Credit asks = unasked_.exchange(0);
  ungranted_ += asks;
  if (uint32_t note = 0; notes_.pop(note)) {
    writing_ = {.buffer = note, .kind = SliceFrame::kNote, .asks = asks};
  } else if (Slice slice; queue_.pop(slice)) {
    const uint32_t kind = slice.paid ? SliceFrame::kPaid : SliceFrame::kFree;
    writing_ = {slice.buffer, slice.offset, slice.length, uint32_t{slice.last}, kind, asks};
    payload_ = slice.source;
  } else if (asks != 0) {
    writing_ = {.kind = SliceFrame::kNoSlice, .asks = asks};
  }
  if (writing_) writing_->caution = takeAll(caution_);
  return writing_.has_value();
}

// True if it is finished.
bool OutboundLane::writeFrame() {
  const SliceFrame& frame = *writing_;
  while (written_ < sizeof frame + frame.length) {
    const std::array parts{restOf(&frame, sizeof frame, written_),
                           restOf(payload_, frame.length, std::max(written_, sizeof frame) - sizeof frame)};
    const size_t count = socket_.send(parts);
    if (count == 0) return false;
    written_ += count;
  }
  if (frame.kind < SliceFrame::kNoSlice) ++finished_;
  writing_.reset();
  written_ = 0;
  return true;
}

void OutboundLane::readAnswers() {
  std::array<std::byte, 2 * kMaxSlicesPerLane> marks;
  for (uint32_t acknowledged = acknowledged_.load(std::memory_order_relaxed); acknowledged != finished_ || isFirst();) {
    const auto answers = std::span(marks).first(receive(marks));
    if (answers.empty()) return;
    uint32_t slices = 0;
    Credit credit = 0;
    for (const std::byte answer : answers) {
      const auto mark = std::to_integer<uint8_t>(answer);
      if (mark == Mark::kSliceInPlace) {
        ++slices;
      } else if (mark <= Mark::kMostCredit) {
        credit += mark;
      } else {
        readNoteMark(mark);
      }
    }
    if (slices > finished_ - acknowledged)
      throw Error(Fault::kRemote, "the peer acknowledged a slice that was not sent");
    if (credit > ungranted_) throw Error(Fault::kRemote, "the peer granted credit that was not asked for");
    ungranted_ -= credit;
    granted_ += credit;
    acknowledged += slices;
    acknowledged_.store(acknowledged, std::memory_order_release);
  }
}

void OutboundLane::readNoteMark(uint8_t mark) {
  if (mark >= Mark::kNoteStart) note_ = noteMarks_ = 0;
  note_ = note_ << Mark::kNoteBits | mark % bit(Mark::kNoteBits);
  if (++noteMarks_ == Mark::kNoteMarks) onNote(note_);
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
  if (arrivals_.pop(arrival)) return true;
  throwIfViolated();
  if (blocked_.load(std::memory_order_relaxed)) kick();
  return false;
}

bool InboundLane::takeLeftover(Arrival& arrival) {
  if (arrivals_.pop(arrival)) return true;
  if (!reading_ || !unread_.empty()) return false;
  arrival = *std::exchange(reading_, std::nullopt);
  return true;
}

Credit InboundLane::grant(Credit credit) {
  std::array<std::byte, 128> marks;
  marks.fill(std::byte{Mark::kMostCredit});
  credit = std::min<Credit>(credit, marks.size() * Mark::kMostCredit);
  const size_t count = (credit + Mark::kMostCredit - 1) / Mark::kMostCredit;
  marks[count - 1] = static_cast<std::byte>(credit - (count - 1) * Mark::kMostCredit);
  return std::min<Credit>(credit, sendMarks(std::span(marks).first(count)) * Mark::kMostCredit);
}

bool InboundLane::tell(Note note) {
  std::array<std::byte, Mark::kNoteMarks> marks;
  for (uint32_t i = 0; i < marks.size(); ++i) {
    const uint32_t bits = (note.encode() >> (marks.size() - 1 - i) * Mark::kNoteBits) % bit(Mark::kNoteBits);
    marks[i] = static_cast<std::byte>((i == 0 ? Mark::kNoteStart : Mark::kNoteRest) | bits);
  }
  return sendMarks(marks) == marks.size();
}

// A stream that breaks takes its marks with it. What it has received may still be read.
size_t InboundLane::sendMarks(std::span<const std::byte> marks) {
  if (mute_.load(std::memory_order_relaxed)) return marks.size();
  try {
    return socket_.send(marks);
  } catch (const Breakage& breakage) {
    mute_ = true;
    onBreakage(breakage);
    return marks.size();
  }
}

void InboundLane::move() {
  acknowledge();
  while (reading_ || readFrame()) {
    if (!reading_) continue;
    if (!readPayload()) return;
    const bool handedOver = arrivals_.push(*reading_);
    blocked_.store(!handedOver, std::memory_order_relaxed);
    if (!handedOver) return;
    reading_.reset();
  }
}

bool InboundLane::readFrame() {
  while (frameBytes_ < sizeof frame_) {
    try {
      const size_t count = receive(std::as_writable_bytes(std::span(&frame_, 1)).subspan(frameBytes_));
      if (count == 0) return false;
      frameBytes_ += count;
    } catch (const Breakage& breakage) {
      if (frameBytes_ != 0 || breakage.starved || (isFirst() && !breakage.orderly)) throw;
      return false;  // between slices, a sender is free to leave, or to replace the lane
    }
  }
  frameBytes_ = 0;
  if (frame_.caution != 0) caution_ = frame_.caution;
  if (frame_.asks != 0) asked_ += frame_.asks;
  if (frame_.kind == SliceFrame::kNote) onNote(frame_.buffer);
  if (frame_.kind >= SliceFrame::kNoSlice) return true;
  unread_ = {targets_.locate(frame_), frame_.length};
  reading_ = {.slot = frame_.buffer % kMaxMessages,
              .offset = frame_.offset,
              .length = frame_.length,
              .last = frame_.last != 0,
              .paid = frame_.kind == SliceFrame::kPaid};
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
    const size_t count = receive(parts);
    if (count == 0) return false;
    const size_t payload = std::min(count, unread_.size());
    frameBytes_ = count - payload;
    unread_ = unread_.subspan(payload);
    if (!unread_.empty()) readOnceMore();  // a bad address shows only in the next call, and makes no event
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
  if (owed_ != 0) owed_ -= sendMarks(std::span(kMarks).first(owed_));
}

}  // namespace braid::tcp
