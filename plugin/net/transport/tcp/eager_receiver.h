#pragma once

#include <list>
#include <memory>
#include <optional>

#include "net/transport/tcp/frames.h"
#include "net/transport/tcp/socket.h"
#include "net/transport/transport.h"

namespace braid::tcp {

// Reads an EagerSender's stream into the posted buffers. A large message goes straight there. While no buffer is empty
// the stream stays in the kernel, whose window then holds the sender back. A message that stands before another tag's
// is *unexpected*, and waits in memory of its own.
class EagerReceiver {
 public:
  explicit EagerReceiver(const PostedBuffers& posted) : posted_(posted) {}

  // The next read is from a new socket.
  void restart();

  // Each message that is in its buffer becomes a kEager completion. With `all`, this reads also what no buffer waits
  // for. `socket` may be null. Returns how many bytes it has read, and may throw a StreamError.
  size_t poll(const Socket* socket, bool all, Completions& completions);

  uint32_t placed() const { return placed_; }
  // The sender has said that it needs no CTS for now.
  bool expectsMore = false;

 private:
  static constexpr size_t kInboxBytes = sizeof(EagerFrame) + EagerFrame::kCheapToCopy;

  struct Unexpected {
    int32_t tag = 0;
    Sequence notBefore = 0;
    std::vector<std::byte> payload;
  };

  // The message whose payload is being read.
  struct Landing {
    std::optional<Sequence> buffer;  // or else it is the last of the unexpected ones
    uint32_t length = 0;
    std::span<std::byte> unread;
  };

  std::span<const std::byte> buffered() const { return {inbox_.get() + consumed_, inbox_.get() + filled_}; }
  bool hasResumed(const Socket& socket);
  std::pair<size_t, bool> read(const Socket& socket);
  bool consume(Completions& completions);
  void begin(const EagerFrame& frame);
  bool isEmpty(Sequence buffer) const;
  bool hasEmptyBuffer() const;
  std::optional<Sequence> findBuffer(int32_t tag, Sequence notBefore) const;
  std::span<std::byte> claim(Sequence buffer, int32_t tag, uint32_t length);
  void placeUnexpected(Completions& completions);
  void report(Sequence buffer, uint32_t length, Completions& completions);

  const PostedBuffers& posted_;
  uint64_t received_ = 0;  // of the stream, through all sockets
  StreamStart start_{};    // and then the offset of this socket's next byte, until that is a new one
  size_t startRead_ = 0;
  std::optional<uint64_t> readsUntil_;  // whether or not a buffer waits

  const std::unique_ptr<std::byte[]> inbox_ = std::make_unique_for_overwrite<std::byte[]>(kInboxBytes);
  size_t filled_ = 0;
  size_t consumed_ = 0;
  size_t readAhead_ = kInboxBytes;

  std::optional<Landing> landing_;
  std::list<Unexpected> unexpected_;
  uint32_t placed_ = 0;
};

}  // namespace braid::tcp
