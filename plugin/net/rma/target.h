#pragma once

#include "net/recv_comm.h"
#include "net/rma/origin.h"

namespace braid::rma {

// The receiving side from one peer. No NIC ever writes a signal: this applies it, once the connection has counted
// every byte of the earlier puts, however they were sliced, replayed or staged.
//
// A piece passes four points, each in the order of the records:
//
//   arrived   its bytes are in the window, or on the stream that signals take too
//   visible   a flush has made sure that a NIC's writes have reached the GPU
//   applied   its signal is stored, or is on that stream
//   landed    the stream has got that far
class Target {
 public:
  // `batches` has room for kBatches.
  Target(RecvComm& comm, LinkMemory& memory, Origin& origin, std::span<std::byte> batches);

  // True if anything moved. An error is final, and abandon() must follow.
  bool advance();
  // The connection and the copies have stopped.
  void abandon();

  bool uses(WindowId id) const;
  bool isIdle() const { return landed_ == read_; }
  bool hasBulk() const { return !chunks_.empty(); }
  bool peerHasLeft() const { return peerHasLeft_; }

 private:
  struct Piece {
    Record record;
    WindowAddress answerTo{};  // of a get
    uint32_t awaitsWritten = 0;
    bool awaitsChunk = false;
    CopyTicket copy{};
  };

  struct Chunk {
    uint64_t piece;
    std::span<std::byte> place;
    const Memory* memory;  // null if it is staged
    std::byte* slot = nullptr;
    Request* request = nullptr;
    CopyTicket uploaded{};
  };

  struct Batch {
    Request* request = nullptr;
    CopyTicket lastCopy{};  // out of its buffer
  };

  bool postBatches();
  bool readBatch();
  // Returns how many of the bytes after the record are its own.
  size_t read(const Record& record, std::span<const std::byte> rest);
  size_t readPut(Piece& put, std::span<const std::byte> rest);
  void addChunk(uint64_t number);
  bool advanceChunks();

  void noteArrived();
  void makeVisible();
  bool apply(Piece& next);
  void noteLanded();

  Batch& batch(uint64_t number) { return batches_[number % kBatches]; }
  std::span<std::byte> bufferOf(uint64_t batch) const {
    return buffers_.subspan(batch % kBatches * kBatchBytes, kBatchBytes);
  }
  Piece& piece(uint64_t number) { return pieces_[number % kPiecesInFlight]; }

  RecvComm& comm_;
  LinkMemory& memory_;
  Origin& origin_;
  const std::span<std::byte> buffers_;
  const Memory* const buffersMemory_;

  std::array<Batch, kBatches> batches_;
  uint64_t batchesPosted_ = 0;
  uint64_t batchesRead_ = 0;

  std::deque<Chunk> chunks_;
  size_t chunksPosted_ = 0;
  size_t chunksReceived_ = 0;

  std::array<Piece, kPiecesInFlight> pieces_;
  uint64_t read_ = 0;
  uint64_t arrived_ = 0;
  uint64_t visible_ = 0;
  uint64_t applied_ = 0;
  uint64_t landed_ = 0;
  std::optional<ReceiveBuffer> unflushed_;  // the last that a NIC has written on the GPU
  Request* flush_ = nullptr;
  uint64_t flushCovers_ = 0;
  CopyTicket lastAppliedCopy_;

  bool hasReadLast_ = false;
  bool peerHasLeft_ = false;
};

}  // namespace braid::rma
