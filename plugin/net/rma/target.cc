#include "net/rma/target.h"

#include <algorithm>
#include <cstring>

#include "common/tags.h"

namespace braid::rma {
namespace {

using gpu::WindowCopier;

void requireSound(bool sound) {
  if (!sound)
    throw Error(Fault::kRemote, "the peer sent a malformed put or signal; give all ranks one version of Braid");
}

template <typename T>
T front(std::span<const std::byte> bytes) {
  T value;
  requireSound(bytes.size() >= sizeof value);
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

WindowAddress addressOf(const Record& record) { return {record.window, record.offset}; }

bool isSignal(const Record& record) { return record.kind >= Record::kAdd && record.kind <= Record::kSetAtOnce; }

void applyOnHost(const Record& signal, std::byte* place) {
  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(place));
  if (signal.kind == Record::kAdd) {
    word.fetch_add(signal.value, std::memory_order_release);
  } else {
    word.store(signal.value, std::memory_order_release);
  }
}

}  // namespace

Target::Target(RecvComm& comm, LinkMemory& memory, Origin& origin, std::span<std::byte> batches)
    : comm_(comm),
      memory_(memory),
      origin_(origin),
      buffers_(batches),
      buffersMemory_(comm.registerMemory({batches.data(), batches.size()})) {
  postBatches();
}

bool Target::advance() {
  const uint64_t before = arrived_ + visible_ + applied_ + landed_;
  bool moved = postBatches();
  moved |= readBatch();
  moved |= advanceChunks();
  noteArrived();
  makeVisible();
  while (applied_ != visible_ && apply(piece(applied_))) ++applied_;
  noteLanded();
  return moved || arrived_ + visible_ + applied_ + landed_ != before;
}

bool Target::uses(WindowId id) const {
  for (uint64_t number = landed_; number != read_; ++number) {
    const Record& record = pieces_[number % kPiecesInFlight].record;
    if (record.window == id && record.kind != Record::kEmpty && record.kind != Record::kLeave) return true;
  }
  return false;
}

void Target::abandon() {
  for (const Chunk& chunk : std::exchange(chunks_, {})) {
    if (chunk.slot != nullptr) memory_.gpu->inbound.giveBack(chunk.slot);
  }
  landed_ = read_;
}

// Batches. Each is read whole at once, so what one piece waits for never holds up the records behind it.

bool Target::postBatches() {
  const uint64_t before = batchesPosted_;
  for (; batchesPosted_ - batchesRead_ < kBatches && !hasReadLast_; ++batchesPosted_) {
    Batch& next = batch(batchesPosted_);
    if (!memory_.finished(next.lastCopy)) break;
    const ReceiveBuffer buffer{bufferOf(batchesPosted_).data(), kBatchBytes, kPersistentTag, buffersMemory_};
    if ((next = {comm_.receive({&buffer, 1})}).request == nullptr) break;
  }
  return batchesPosted_ != before;
}

// One at most, so that what it brings is not kept waiting for another poll.
bool Target::readBatch() {
  int bytes = 0;
  // Once the peer has gone, waiting for a batch ends the connection. What it has sent must land first.
  if ((arrived_ != landed_ || !chunks_.empty()) && comm_.peerHasClosed()) return false;
  if (batchesRead_ == batchesPosted_ || hasReadLast_ || !comm_.test(*batch(batchesRead_).request, &bytes)) return false;
  for (std::span<const std::byte> rest = bufferOf(batchesRead_).first(bytes); !rest.empty();) {
    const auto record = front<Record>(rest);
    rest = rest.subspan(sizeof record);
    const size_t trailing = Record::padded(read(record, rest));
    requireSound(trailing <= rest.size());
    rest = rest.subspan(trailing);
  }
  ++batchesRead_;
  return true;
}

size_t Target::read(const Record& record, std::span<const std::byte> rest) {
  switch (record.kind) {
    case Record::kLanded:
      origin_.onLanded(record.value);
      return 0;
    case Record::kAsk:
      if (isIdle()) origin_.reportLanded(landed_, /*urgent=*/true);
      piece(read_ - 1).record.flags |= Record::kConfirm;
      return 0;
    case Record::kWindow:
      origin_.onWindow(record.window, front<RemoteWindow>(rest));
      return sizeof(RemoteWindow);
    case Record::kWindowGone:
      origin_.onWindowGone(record.window);
      return sizeof(RemoteWindow);
    case Record::kRewrite: {
      Piece& write = piece(record.offset);
      requireSound(record.offset >= arrived_ && record.offset < read_ && write.record.kind == Record::kWrite &&
                   record.value < write.awaitsWritten);
      write.awaitsWritten = record.value;
      addChunk(record.offset);
      return 0;
    }
    default:
      break;
  }
  requireSound(record.kind <= Record::kLeave && read_ - landed_ < kPiecesInFlight);
  Piece& added = piece(read_++) = {record};
  if (record.kind <= Record::kChunk) return readPut(added, rest);
  if (record.kind == Record::kGet) {
    added.answerTo = addressOf(front<Record>(rest));
    return sizeof(Record);
  }
  hasReadLast_ |= record.kind == Record::kLeave;
  if (record.kind == Record::kSetAtOnce) {
    requireSound(apply(added) && added.copy.number == 0);
    added.record.kind = Record::kEmpty;
  }
  return 0;
}

size_t Target::readPut(Piece& put, std::span<const std::byte> rest) {
  const Record& record = put.record;
  requireSound(record.value != 0 && record.value <= (record.kind == Record::kInline ? rest.size() : kChunkBytes));
  // Such a put may have been complete for its sender before the window went.
  if (record.kind != Record::kChunk && !memory_.windows.contains(record.window) && record.window <= memory_.newest) {
    put.awaitsWritten = record.kind == Record::kWrite ? record.value : 0;
    return record.kind == Record::kInline ? record.value : 0;
  }
  LocalWindow& window = memory_.holding(addressOf(record), record.value);
  // Memory gains keys when a route opens.
  if (const Memory* registered = window.registered.in;
      registered != nullptr && registered->inPlace() != window.announced)
    origin_.announce(record.window, window);

  if (record.kind == Record::kWrite) {
    requireSound(window.announced != 0);
    put.awaitsWritten = record.value;
  }
  if (record.kind == Record::kChunk) addChunk(read_ - 1);
  if (record.kind != Record::kInline) return 0;

  std::byte* const place = window.memory.data + record.offset;
  if (window.memory.onGpu) {
    requireSound(window.hasGpuPath);
    batch(batchesRead_).lastCopy = put.copy =
        memory_.gpu->copier->upload(WindowCopier::kSignals, place, rest.first(record.value));
  } else {
    std::memcpy(place, rest.data(), record.value);
  }
  return record.value;
}

// Chunks.

void Target::addChunk(uint64_t number) {
  Piece& put = piece(number);
  requireSound(!std::exchange(put.awaitsChunk, true));
  const LocalWindow& window = memory_.holding(addressOf(put.record), put.record.value);
  chunks_.push_back({number, {window.memory.data + put.record.offset, put.record.value}, window.registered.in});
}

bool Target::advanceChunks() {
  const size_t before = chunksPosted_ + chunksReceived_;
  for (; chunksPosted_ != chunks_.size(); ++chunksPosted_) {
    Chunk& next = chunks_[chunksPosted_];
    ReceiveBuffer buffer{next.place.data(), next.place.size(), kPutTag, next.memory};
    if (next.memory == nullptr) {
      if (next.slot == nullptr && (next.slot = memory_.gpu->inbound.take()) == nullptr) break;
      buffer = {next.slot, buffer.size, kPutTag, memory_.slots.in};
    }
    if ((next.request = comm_.receive({&buffer, 1})) == nullptr) break;
  }
  for (int bytes = 0; chunksReceived_ != chunksPosted_ && comm_.test(*chunks_[chunksReceived_].request, &bytes);) {
    Chunk& next = chunks_[chunksReceived_++];
    requireSound(std::cmp_equal(bytes, next.place.size()));
    if (next.slot == nullptr) continue;
    next.uploaded =
        memory_.gpu->copier->upload(WindowCopier::kUploads, next.place.data(), {next.slot, next.place.size()});
  }
  bool moved = chunksPosted_ + chunksReceived_ != before;
  for (; chunksReceived_ != 0 && memory_.finished(chunks_.front().uploaded); --chunksReceived_, --chunksPosted_) {
    if (chunks_.front().slot != nullptr) memory_.gpu->inbound.giveBack(chunks_.front().slot);
    piece(chunks_.front().piece).awaitsChunk = false;
    chunks_.pop_front();
    moved = true;
  }
  return moved;
}

// Landing.

void Target::noteArrived() {
  for (; arrived_ != read_; ++arrived_) {
    const Piece& next = piece(arrived_);
    const Record& record = next.record;
    if (next.awaitsChunk) return;
    if (record.kind != Record::kWrite && record.kind != Record::kChunk) continue;
    if (next.awaitsWritten != 0 && !comm_.takeWritten(arrived_ % kPiecesInFlight, next.awaitsWritten)) return;
    if (!memory_.windows.contains(record.window)) continue;
    const LocalWindow& window = memory_.holding(addressOf(record), record.value);
    if (window.memory.onGpu && window.registered.in != nullptr)
      unflushed_ = {window.memory.data + record.offset, record.value, 0, window.registered.in};
  }
}

// One flush serves all that has arrived before it.
void Target::makeVisible() {
  if (flush_ == nullptr) {
    flushCovers_ = arrived_;
    if (const std::optional<ReceiveBuffer> written = std::exchange(unflushed_, {}))
      flush_ = comm_.flush({&*written, 1});
  }
  if (flush_ != nullptr && !comm_.test(*flush_, nullptr)) return;
  flush_ = nullptr;
  visible_ = flushCovers_;
}

bool Target::apply(Piece& next) {
  const Record& record = next.record;
  if (record.kind == Record::kGet) {
    if (!memory_.finished(lastAppliedCopy_)) return false;
    origin_.answerGet(next.answerTo, addressOf(record), record.value);
  }
  // Nobody can be waiting for a signal in a window that is gone.
  if (isSignal(record) && memory_.windows.contains(record.window)) {
    const LocalWindow& window = memory_.holding(addressOf(record), sizeof(uint64_t));
    std::byte* const word = window.memory.data + record.offset;
    if (reinterpret_cast<uintptr_t>(word) % sizeof(uint64_t) != 0)
      throw Error(Fault::kUsage, "a signal lies at {} in window {}; align it to 8 bytes", record.offset, record.window);
    if (window.memory.onGpu) {
      requireSound(window.hasGpuPath);
      next.copy = memory_.gpu->copier->signal(
          {word, record.value, record.kind == Record::kAdd, window.memory.signals == WindowMemory::kSignalsNeverReset});
    } else {
      if (record.kind != Record::kSetAtOnce && !memory_.finished(lastAppliedCopy_)) return false;
      applyOnHost(record, word);
    }
  }
  lastAppliedCopy_.number = std::max(lastAppliedCopy_.number, next.copy.number);
  return true;
}

void Target::noteLanded() {
  const uint64_t before = landed_;
  bool confirms = false;
  for (; landed_ != applied_ && memory_.finished(piece(landed_).copy); ++landed_) {
    const Record& record = piece(landed_).record;
    confirms |= (record.flags & Record::kConfirm) != 0;
    if ((record.flags & Record::kEndsGet) != 0) origin_.onGetAnswered();
    peerHasLeft_ |= record.kind == Record::kLeave;
  }
  if (landed_ != before) origin_.reportLanded(landed_, confirms);
  if (peerHasLeft_) origin_.onPeerLeft();
}

}  // namespace braid::rma
