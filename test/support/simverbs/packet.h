#pragma once

#include "address.h"

namespace braid::sim {

constexpr uint32_t kMaxPacketBytes = 64 << 10;
constexpr uint32_t kPsnMask = 0xffffff;
// A PSN is behind another if it is up to this far back.
constexpr uint32_t kPsnWindow = 1 << 23;

constexpr uint32_t psnDistance(uint32_t from, uint32_t to) { return (to - from) & kPsnMask; }
constexpr uint32_t psnCount(uint32_t bytes, uint32_t mtu) { return bytes == 0 ? 1 : (bytes - 1) / mtu + 1; }

// A run of consecutive MTU-sized packets of one message, or the answer to one. The payload follows it.
// An answer is its request with the ends swapped, so it says exactly what it answers.
struct Packet {
  enum class Kind : uint8_t {
    kWrite,
    kSend,
    kRead,
    kAck,       // the whole message has been placed, and all before it
    kReadData,  // the bytes that a kRead asked for
    kNotReady,  // no receive is posted: try again after rnrTimer
    kIgnored,   // hardware would have stayed silent. Saying so spares a slow process from being taken for a dead one
    kLost,      // a switch dropped this request: go back to it
    kFailed,    // fatal, with `status`
  };

  Kind kind;
  bool hasImmediate;
  bool dropped;  // by a fault at its sender, in real time. It travels on only so that the loss is reported in order
  uint8_t rnrTimer;
  bool isNak;  // a kIgnored that hardware does send: the first after a gap. `psn` is where the gap begins
  Path path;
  uint32_t fromQp;
  uint32_t toQp;
  uint32_t attempt;  // changes whenever the requester goes back, which makes earlier complaints stale
  uint32_t psn;
  uint32_t mtu;
  uint64_t message;  // the work request's position in its send queue
  uint32_t total;    // the message's size
  uint32_t offset;   // and the part of it that this packet covers
  uint32_t length;
  uint32_t rkey;
  uint64_t address;
  __be32 immediate;
  ibv_wc_status status;

  bool isRequest() const { return kind <= Kind::kRead; }
  bool isLast() const { return offset + length == total; }
  uint32_t payloadBytes() const { return kind < Kind::kRead || kind == Kind::kReadData ? length : 0; }
  uint32_t nextPsn() const { return (psn + psnCount(length, mtu)) & kPsnMask; }

  Packet answer(Kind with) const {
    Packet reply = *this;
    reply.kind = with;
    reply.path = path.reversed();
    std::swap(reply.fromQp, reply.toQp);
    return reply;
  }
};

}  // namespace braid::sim
