#pragma once

#include <array>
#include <memory>

#include "common/ring.h"
#include "net/transport/message.h"
#include "net/transport/tcp/frames.h"
#include "net/transport/tcp/socket.h"

namespace braid::tcp {

// Writes a connection's eager messages as one stream of bytes, which goes on from socket to socket.
//
// A path fails between hosts that live, and the peer reads an old socket to its end. So bytes that its kernel has
// acknowledged are safe, and need no word from its process. All others can be written again: they are still in the
// caller's buffer, or in a ring. A message is *finished* once the caller may have its buffer back. The kernel may delay
// the acknowledgement of a last segment for 40 ms, so that is when little enough is left to be copied to the ring.
class EagerSender {
 public:
  bool hasRoom() const { return std::max(added_ - placed_, unfinished()) != kEagerWindowMessages; }
  // The payload must stay until the message is finished.
  void add(const EagerFrame& frame, std::span<const std::byte> payload);
  // The next write goes to a new socket.
  void restart();

  // These may throw a StreamError.
  void write(const Socket& socket);
  void finish(const Socket& socket);
  // The peer has left, so what a kernel has once taken needs no second chance.
  void finishWritten();

  // The peer may place them out of order, but one that has placed so many has received the oldest so many.
  void onPlaced(uint32_t placed);

  uint32_t unfinished() const { return added_ - finished_; }
  uint64_t unwritten() const { return end_ - written_; }
  bool isAcknowledged() const { return acknowledged_ == end_; }
  void checkAcknowledged(const Socket& socket);

 private:
  // NCCL's smallest chunk, so that such a message need not wait for a round trip. A segment may be larger.
  static constexpr uint64_t kMostCopied = sizeof(EagerFrame) + (32 << 10);
  static constexpr uint64_t kRingBytes = StreamStart::kMostRetained;

  struct Piece {
    std::array<std::span<const std::byte>, 2> parts() const { return {bytesOf(frame), {payload, frame.length}}; }
    uint64_t size() const { return sizeof frame + frame.length; }

    EagerFrame frame;
    const std::byte* payload;
  };

  bool retain(const Piece& piece, const Socket& socket);
  bool needsNoReader(uint64_t end, const Socket& socket);
  uint64_t segmentBytes(const Socket& socket);
  void pop();
  std::array<std::span<std::byte>, 2> inRing(uint64_t from, uint64_t length) const;

  // Offsets in the stream. The ring has what is not acknowledged before `retained_`, and the pieces follow that.
  uint64_t acknowledged_ = 0;
  uint64_t retained_ = 0;
  uint64_t written_ = 0;    // to this socket
  uint64_t windowEnd_ = 0;  // the peer's kernel has offered to take this much
  uint64_t mostWritten_ = 0;
  uint64_t end_ = 0;
  uint64_t ringStart_ = 0;
  uint64_t segmentAskedAt_ = 0;
  uint64_t segmentBytes_ = 0;

  StreamStart start_{};
  size_t startWritten_ = 0;

  // Messages.
  uint32_t placed_ = 0;
  uint32_t finished_ = 0;
  uint32_t added_ = 0;
  std::array<uint64_t, kEagerWindowMessages> ends_{};

  Ring<Piece, 2 * kEagerWindowMessages> pieces_;  // fewer frames than messages are kSlicesFollow
  std::unique_ptr<std::byte[]> ring_;
};

}  // namespace braid::tcp
