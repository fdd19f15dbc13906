#include "net/rma/origin.h"

#include <algorithm>
#include <cstring>

#include "common/tags.h"

namespace braid::rma {
namespace {

using gpu::WindowCopier;

// The connection's other requests are for batches and chunks.
constexpr size_t kMostWrites = kMaxMessages / 2;
constexpr size_t kInlinePieceBytes = kBatchBytes - kSliceAlignment;
static_assert(kInlinePieceBytes + 2 * sizeof(Record) <= kBatchBytes);

Record::Kind recordKindOf(Operation::Kind signal) {
  return signal == Operation::kAdd ? Record::kAdd : signal == Operation::kSet ? Record::kSet : Record::kSetAtOnce;
}

bool isTransfer(const Operation& operation) { return operation.kind <= Operation::kGet; }

}  // namespace

Origin::Origin(SendComm& comm, LinkMemory& memory, std::span<std::byte> batches)
    : comm_(comm),
      memory_(memory),
      buffers_(batches),
      buffersMemory_(comm.registerMemory({batches.data(), batches.size()})) {}

Ticket Origin::post(const Operation& operation) {
  if (!hasEnded_) queue_.push_back({operation});
  if (!hasEnded_ && operation.kind == Operation::kGet) unansweredGets_.push_back(operation.to.window);
  ++posted_;
  return operation.kind == Operation::kGet ? ++gets_ : posted_;
}

void Origin::answerGet(WindowAddress to, WindowAddress from, uint64_t bytes) {
  if (hasEnded_ || peerHasLeft_) return;
  post({Operation::kPut, to, from, bytes});
  queue_.back().answersGet = true;
}

bool Origin::advance() {
  if (peerHasLeft_) {
    finishWithoutPeer();
    return false;
  }
  bool moved = false;
  for (; !notices_.empty() && makeRoom(sizeof(RemoteWindow)); notices_.pop_front(), moved = true) {
    const auto& [record, window] = notices_.front();
    std::memcpy(append(record, sizeof window), &window, sizeof window);
  }
  while (!queue_.empty() && piecesCut_ - std::min(piecesSent_, piecesLanded_) < kPiecesInFlight &&
         cutPiece(queue_.front())) {
    if (piece(piecesCut_ - 1).endsOperation) queue_.pop_front();
    moved = true;
  }
  moved |= sendBatches();
  moved |= sendChunks();
  moved |= retire();
  return moved;
}

bool Origin::isIdle() const {
  return sent_ == posted_ && (peerHasLeft_ || (notices_.empty() && !owesReport_ && batchesDone_ == batchesSealed_ &&
                                               batches_[batchesSealed_ % kBatches].bytes == 0));
}

// Windows.

void Origin::announce(WindowId id, LocalWindow& window) {
  const Memory* const registered = window.registered.in;
  RemoteWindow described{.bytes = window.memory.bytes,
                         .address = reinterpret_cast<uintptr_t>(window.memory.data),
                         .keyed = window.announced = registered != nullptr ? registered->inPlace() : 0,
                         .takesInline = !window.memory.onGpu || window.hasGpuPath ? 1U : 0U};
  forEachBit(described.keyed, [&](uint32_t route) { described.keys[route] = registered->remoteKeys[route]; });
  notify({.kind = Record::kWindow, .window = id}, described);
}

void Origin::withdraw(WindowId id) { notify({.kind = Record::kWindowGone, .window = id}, {}); }

void Origin::notify(const Record& record, const RemoteWindow& window) {
  if (!hasEnded_ && !peerHasLeft_) notices_.emplace_back(record, window);
}

void Origin::onWindow(WindowId id, const RemoteWindow& window) {
  remote_[id] = window;
  newestRemote_ = std::max(newestRemote_.value_or(id), id);
}

// A large put to this rank's own GPU is written from here, with no word to the Target.
bool Origin::uses(WindowId id) const {
  const bool isOwn = memory_.peer == memory_.rank;
  for (uint64_t number = piecesSent_; number != piecesCut_; ++number) {
    const Piece& one = pieces_[number % kPiecesInFlight];
    if (one.source && (one.source == id || (isOwn && one.to.window == id))) return true;
  }
  return std::ranges::count(unansweredGets_, id) != 0 || std::ranges::any_of(queue_, [&](const Queued& one) {
           return one.kind == Operation::kPut && (one.from.window == id || (isOwn && one.to.window == id));
         });
}

// Cutting. These return false if the next piece must wait.

bool Origin::cutPiece(Queued& operation) {
  if (!makeRoom(sizeof(Record))) return false;
  if (operation.kind == Operation::kLeave) {
    if (piecesSent_ != piecesCut_) return false;  // a write may yet need another record
    addPiece(operation, {Record::kLeave}, 0);
    hasEnded_ = true;
    return true;
  }
  const WindowAddress remote = operation.kind == Operation::kGet ? operation.from : operation.to;
  const auto found = remote_.find(remote.window);
  if (found == remote_.end() && (!newestRemote_ || remote.window > *newestRemote_)) return false;
  if (found == remote_.end()) {
    if (isTransfer(operation)) throwUnknownWindow(remote.window, memory_.peer);
    addPiece(operation, {Record::kEmpty}, 0);  // nobody can be waiting for such a signal
    return true;
  }
  requireWithin(remote, isTransfer(operation) ? operation.value : sizeof(uint64_t), found->second.bytes, memory_.peer);
  if (operation.kind == Operation::kPut) return cutPut(operation, found->second);

  Record record{.window = remote.window, .offset = remote.offset, .value = operation.value};
  if (operation.kind != Operation::kGet) {
    record.kind = recordKindOf(operation.kind);
    addPiece(operation, record, 0);
    return true;
  }
  memory_.holding(operation.to, operation.value);
  record.kind = Record::kGet;
  const Record answer{.window = operation.to.window, .offset = operation.to.offset};
  std::memcpy(addPiece(operation, record, 0, sizeof answer), &answer, sizeof answer);
  return true;
}

bool Origin::cutPut(Queued& put, const RemoteWindow& target) {
  const LocalWindow& source = memory_.holding(put.from, put.value);
  if (put.value == 0) {
    addPiece(put, {Record::kEmpty}, 0);
    return true;
  }
  if (mustFollowUnlanded(put)) {
    if (std::exchange(piecesAskedFor_, piecesCut_) != piecesCut_) append({Record::kAsk});
    return false;
  }
  if (source.registered.out != nullptr && target.keyed != 0) {
    if (writes_ == kMostWrites) return false;
    if (cutWrite(put, source, target)) return true;
  }
  // Where the NIC reaches GPU memory, a failure of its routes is the connection's to deal with.
  const bool isReadable = !source.memory.onGpu || source.registered.out == nullptr;
  return put.value <= kMostInlineBytes && isReadable && target.takesInline != 0 ? cutInline(put, source)
                                                                                : cutChunk(put, source);
}

// GIN promises no order, but on one queue pair the later of two puts to the same bytes wins, and programs may have come
// to count on that. As a rule they have heard from the peer in between, and so has this.
bool Origin::mustFollowUnlanded(const Queued& put) {
  const uint64_t end = put.to.offset + std::min<uint64_t>(put.value, kChunkBytes);
  for (uint64_t number = piecesLanded_; number != piecesCut_; ++number) {
    const Piece& earlier = piece(number);
    const bool overlaps = earlier.changes != 0 && earlier.to.window == put.to.window && earlier.to.offset < end &&
                          put.to.offset < earlier.to.offset + earlier.changes;
    if (overlaps || (put.inOrder && earlier.source)) return true;
  }
  return false;
}

bool Origin::cutWrite(Queued& put, const LocalWindow& source, const RemoteWindow& target) {
  const std::span bytes(source.memory.data + put.from.offset, std::min<size_t>(put.value, kChunkBytes));
  const RemoteMemory to{target.address + put.to.offset, target.keyed, target.keys};
  Request* const write = comm_.write(bytes, *source.registered.out, to, piecesCut_ % kPiecesInFlight);
  if (write == nullptr) return false;
  addPiece(put, {Record::kWrite}, bytes.size());
  Piece& added = piece(piecesCut_ - 1);
  added.bytes = bytes;
  added.memory = source.registered.out;
  added.write = write;
  ++writes_;
  return true;
}

bool Origin::cutInline(Queued& put, const LocalWindow& source) {
  const std::span bytes(source.memory.data + put.from.offset, std::min<size_t>(put.value, kInlinePieceBytes));
  if (!makeRoom(bytes.size())) return false;
  std::byte* const place = addPiece(put, {Record::kInline}, bytes.size(), bytes.size());
  if (source.memory.onGpu) {
    batch(batchesSealed_).downloaded = memory_.gpu->copier->download(WindowCopier::kSmallDownloads, place, bytes);
  } else {
    std::memcpy(place, bytes.data(), bytes.size());
  }
  return true;
}

bool Origin::cutChunk(Queued& put, const LocalWindow& source) {
  if (chunks_.size() >= kChunksInFlight) return false;
  const std::span bytes(source.memory.data + put.from.offset, std::min<size_t>(put.value, kChunkBytes));
  const bool isStaged = source.registered.out == nullptr;
  std::byte* const slot = isStaged ? memory_.gpu->outbound.take() : nullptr;
  if (isStaged && slot == nullptr) return false;
  Chunk& chunk = chunks_.emplace_back(Chunk{piecesCut_, batchesSealed_, bytes, source.registered.out, slot});

  // A copy within the GPU would need a free SM, so even that goes through the host.
  const LocalWindow* const own = memory_.peer == memory_.rank ? &memory_.holding(put.to, put.value) : nullptr;
  const bool staysOnHost = isStaged && own != nullptr && own->hasGpuPath;
  if (isStaged) {
    WindowCopier& copier = *memory_.gpu->copier;
    const WindowCopier::Lane lane = staysOnHost ? WindowCopier::kToSelf : WindowCopier::kDownloads;
    chunk.bytes = {slot, bytes.size()};
    chunk.ready = copier.download(lane, slot, bytes);
    if (staysOnHost) chunk.ready = copier.upload(lane, own->memory.data + put.to.offset, chunk.bytes);
    chunk.memory = staysOnHost ? nullptr : memory_.slots.out;
  }
  if (staysOnHost) batch(batchesSealed_).copiedToSelf = chunk.ready;
  addPiece(put, {staysOnHost ? Record::kEmpty : Record::kChunk}, bytes.size());
  piece(piecesCut_ - 1).hasChunkOut = true;
  return true;
}

// Takes `bytes` off the front of a put. Returns where the trailing bytes go.
std::byte* Origin::addPiece(Queued& operation, Record record, uint64_t bytes, size_t trailing) {
  Piece& added =
      piece(piecesCut_++) = {.batch = batchesSealed_, .endsOperation = true, .isNeeded = isTransfer(operation)};
  added.to = operation.to;
  added.changes = isTransfer(operation) ? bytes : sizeof(uint64_t);
  if (bytes != 0) {
    record.window = operation.to.window;
    record.offset = operation.to.offset;
    record.value = bytes;
    added.source = operation.from.window;
    operation.inOrder = false;  // its own pieces need not wait for each other
    operation.to.offset += bytes;
    operation.from.offset += bytes;
    added.endsOperation = (operation.value -= bytes) == 0;
  }
  if (added.endsOperation && operation.confirm) record.flags |= Record::kConfirm;
  if (added.endsOperation && operation.answersGet) record.flags |= Record::kEndsGet;
  return append(record, trailing);
}

// Batches.

// For a record and so many bytes after it.
bool Origin::makeRoom(size_t trailing) {
  if (batchesSealed_ - batchesDone_ == kBatches) return false;
  if (batch(batchesSealed_).bytes + sizeof(Record) + Record::padded(trailing) > kBatchBytes) seal();
  return batchesSealed_ - batchesDone_ != kBatches;
}

std::byte* Origin::append(const Record& record, size_t trailing) {
  size_t& used = batch(batchesSealed_).bytes;
  used = std::max(used, sizeof(Record));  // the first is the report, which is written last
  std::byte* const place = bufferOf(batchesSealed_) + used;
  std::memcpy(place, &record, sizeof record);
  used += sizeof record + Record::padded(trailing);
  return place + sizeof record;
}

void Origin::seal() {
  Batch& open = batch(batchesSealed_++);
  open.bytes = std::max(open.bytes, sizeof(Record));
}

void Origin::reportLanded(uint64_t pieces, bool urgent) {
  peersLanded_ = pieces;
  owesReport_ |= !hasEnded_ && (urgent || peersLanded_ - peersLandedTold_ >= kPiecesInFlight / 4);
}

bool Origin::sendBatches() {
  const uint64_t before = batchesPosted_ + batchesDone_;
  for (;; ++batchesPosted_) {
    // While an earlier batch waits, the open one goes on filling.
    if (batchesPosted_ == batchesSealed_) {
      if (batchesSealed_ - batchesDone_ == kBatches || (batch(batchesSealed_).bytes == 0 && !owesReport_)) break;
      seal();
    }
    Batch& next = batch(batchesPosted_);
    if (!memory_.finished(next.downloaded) || !memory_.finished(next.copiedToSelf)) break;
    const Record report{.kind = Record::kLanded, .value = peersLanded_};
    std::memcpy(bufferOf(batchesPosted_), &report, sizeof report);
    next.request = comm_.send({bufferOf(batchesPosted_), next.bytes}, kPersistentTag, buffersMemory_);
    if (next.request == nullptr) break;
    peersLandedTold_ = peersLanded_;
    owesReport_ = false;
  }
  while (batchesDone_ != batchesPosted_ && comm_.test(*batch(batchesDone_).request, nullptr))
    batch(batchesDone_++) = {};
  return batchesPosted_ + batchesDone_ != before;
}

bool Origin::sendChunks() {
  bool moved = false;
  for (Chunk& chunk : chunks_) {
    if (chunk.request != nullptr || chunk.memory == nullptr) continue;
    if (chunk.batch >= batchesPosted_ || !memory_.finished(chunk.ready)) break;
    if ((chunk.request = comm_.send(chunk.bytes, kPutTag, chunk.memory)) == nullptr) break;
    moved = true;
  }
  for (; !chunks_.empty(); chunks_.pop_front(), moved = true) {
    const Chunk& oldest = chunks_.front();
    if (oldest.memory == nullptr ? !memory_.finished(oldest.ready)
                                 : oldest.request == nullptr || !comm_.test(*oldest.request, nullptr))
      break;
    if (oldest.slot != nullptr) memory_.gpu->outbound.giveBack(oldest.slot);
    piece(oldest.piece).hasChunkOut = false;
  }
  return moved;
}

// Completion.

bool Origin::retire() {
  const uint64_t before = piecesSent_;
  for (; piecesSent_ != piecesCut_ && isSent(piecesSent_); ++piecesSent_)
    sent_ += piece(piecesSent_).endsOperation ? 1 : 0;
  return piecesSent_ != before;
}

// A write whose routes have all failed goes again as a chunk. Its old lanes can deliver nothing more by then, and the
// signals behind it wait at the target, so no byte of it lands late.
bool Origin::isSent(uint64_t number) {
  Piece& oldest = piece(number);
  if (oldest.write != nullptr) {
    const std::optional<uint32_t> written = comm_.finishWrite(*oldest.write);
    if (!written) return false;
    oldest.write = nullptr;
    --writes_;
    if (*written != oldest.bytes.size()) oldest.writtenShort = written;
  }
  if (oldest.writtenShort) {
    if (!makeRoom(0)) return false;
    append({.kind = Record::kRewrite, .offset = number, .value = *std::exchange(oldest.writtenShort, {})});
    chunks_.push_back({number, batchesSealed_, oldest.bytes, oldest.memory});
    oldest.hasChunkOut = true;
  }
  return !oldest.hasChunkOut && oldest.batch < batchesDone_;
}

void Origin::onGetAnswered() {
  if (unansweredGets_.empty()) return;  // it has been given up
  unansweredGets_.pop_front();
  ++getsDone_;
}

void Origin::onLanded(uint64_t pieces) {
  if (pieces > piecesCut_) throw Error(Fault::kRemote, "the peer confirms puts that were not sent");
  for (; piecesLanded_ < pieces; ++piecesLanded_) landed_ += piece(piecesLanded_).endsOperation ? 1 : 0;
}

// Its last report is in. Nobody can be waiting for a signal that it lacks, but a transfer that it lacks is an error.
void Origin::finishWithoutPeer() {
  bool isNeeded = getsDone_ != gets_ || std::ranges::any_of(queue_, isTransfer);
  for (uint64_t number = piecesLanded_; number != piecesCut_; ++number) isNeeded |= piece(number).isNeeded;
  if (isNeeded) {
    throw Error(Fault::kRemote, "rank {} has destroyed its communicator; make the same calls on all ranks",
                memory_.peer);
  }
  dropAll();
  sent_ = landed_ = posted_;
}

void Origin::abandon() {
  hasEnded_ = true;
  dropAll();
}

void Origin::dropAll() {
  for (const Chunk& chunk : std::exchange(chunks_, {})) {
    if (chunk.slot != nullptr) memory_.gpu->outbound.giveBack(chunk.slot);
  }
  queue_.clear();
  unansweredGets_.clear();
  notices_.clear();
  piecesSent_ = piecesLanded_ = piecesCut_;
  writes_ = 0;
}

}  // namespace braid::rma
