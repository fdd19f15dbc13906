#pragma once

#include <deque>

#include "net/rma/link_memory.h"
#include "net/send_comm.h"

namespace braid::rma {

// The sending side towards one peer. It cuts operations into pieces, in order, and packs their records into batches.
class Origin {
 public:
  // `batches` has room for kBatches.
  Origin(SendComm& comm, LinkMemory& memory, std::span<std::byte> batches);

  Ticket post(const Operation& operation);
  // True if anything moved. An error is final, and abandon() must follow.
  bool advance();
  // The connection and the copies have stopped.
  void abandon();

  void announce(WindowId id, LocalWindow& window);
  void withdraw(WindowId id);
  bool uses(WindowId id) const;

  // The Target passes on what the peer says, and what it is owed.
  void onWindow(WindowId id, const RemoteWindow& window);
  void onWindowGone(WindowId id) { remote_.erase(id); }
  void onLanded(uint64_t pieces);
  void onGetAnswered();
  void onPeerLeft() { peerHasLeft_ = true; }
  void answerGet(WindowAddress to, WindowAddress from, uint64_t bytes);
  void reportLanded(uint64_t pieces, bool urgent);

  Ticket posted() const { return posted_; }
  Ticket sent() const { return sent_; }
  Ticket landed() const { return landed_; }
  Ticket getsDone() const { return getsDone_; }
  bool isIdle() const;
  bool hasBulk() const { return !chunks_.empty(); }

 private:
  struct Queued : Operation {
    bool answersGet = false;
  };

  struct Piece {
    uint64_t batch = 0;
    bool endsOperation = false;
    bool isNeeded = false;  // unlike a signal, which a peer that has left can do without
    WindowAddress to{};
    uint64_t changes = 0;  // bytes there
    // The rest is for puts.
    std::optional<WindowId> source;
    std::span<const std::byte> bytes;
    const Memory* memory = nullptr;
    Request* write = nullptr;
    std::optional<uint32_t> writtenShort;
    bool hasChunkOut = false;
  };

  struct Chunk {
    uint64_t piece;
    uint64_t batch;  // that announces it
    std::span<const std::byte> bytes;
    const Memory* memory;  // null if it is no message, but a copy within this rank's GPU
    std::byte* slot = nullptr;
    CopyTicket ready{};
    Request* request = nullptr;
  };

  struct Batch {
    size_t bytes = 0;
    CopyTicket downloaded{};
    CopyTicket copiedToSelf{};
    Request* request = nullptr;
  };

  void notify(const Record& record, const RemoteWindow& window);
  bool cutPiece(Queued& operation);
  bool cutPut(Queued& put, const RemoteWindow& target);
  bool mustFollowUnlanded(const Queued& put);
  bool cutWrite(Queued& put, const LocalWindow& source, const RemoteWindow& target);
  bool cutInline(Queued& put, const LocalWindow& source);
  bool cutChunk(Queued& put, const LocalWindow& source);
  std::byte* addPiece(Queued& operation, Record record, uint64_t bytes, size_t trailing = 0);

  bool makeRoom(size_t trailing);
  std::byte* append(const Record& record, size_t trailing = 0);
  void seal();
  bool sendBatches();
  bool sendChunks();
  bool retire();
  bool isSent(uint64_t number);
  void finishWithoutPeer();
  void dropAll();

  Batch& batch(uint64_t number) { return batches_[number % kBatches]; }
  std::byte* bufferOf(uint64_t batch) const { return buffers_.data() + batch % kBatches * kBatchBytes; }
  Piece& piece(uint64_t number) { return pieces_[number % kPiecesInFlight]; }

  SendComm& comm_;
  LinkMemory& memory_;
  const std::span<std::byte> buffers_;
  const Memory* const buffersMemory_;

  std::map<WindowId, RemoteWindow> remote_;
  std::optional<WindowId> newestRemote_;
  std::deque<std::pair<Record, RemoteWindow>> notices_;  // of this rank's windows
  bool peerHasLeft_ = false;
  bool hasEnded_ = false;  // by leaving or failing, so it owes the peer nothing more

  std::deque<Queued> queue_;
  Ticket posted_ = 0;
  Ticket sent_ = 0;
  Ticket landed_ = 0;
  Ticket gets_ = 0;
  Ticket getsDone_ = 0;
  std::deque<WindowId> unansweredGets_;  // where their bytes go

  std::array<Piece, kPiecesInFlight> pieces_;
  uint64_t piecesCut_ = 0;
  uint64_t piecesSent_ = 0;
  uint64_t piecesLanded_ = 0;
  uint64_t piecesAskedFor_ = 0;
  size_t writes_ = 0;
  std::deque<Chunk> chunks_;

  std::array<Batch, kBatches> batches_;
  uint64_t batchesSealed_ = 0;  // the next is open
  uint64_t batchesPosted_ = 0;
  uint64_t batchesDone_ = 0;
  uint64_t peersLanded_ = 0;
  uint64_t peersLandedTold_ = 0;
  bool owesReport_ = false;
};

}  // namespace braid::rma
