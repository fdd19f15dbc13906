// The sending half of a queue pair. It books one packet at a time on the links, and the next when that one leaves,
// so the queue pairs of a port take turns, whichever processes they are in.
#include <algorithm>

#include "nic.h"

namespace braid::sim {
namespace {

using Kind = Packet::Kind;

// A packet takes about this long on its slower link: a balance between fine sharing and few wake-ups.
constexpr Time kPacketTime = 250 * kMicrosecond;
// The switch's buffer: a queue pair that waits for one of its two links may be this far ahead on the other.
constexpr Time kBuffering = 2 * kMillisecond;
// How late the NIC thread may be and still make up all that it missed.
constexpr Time kCatchUp = 200 * kMillisecond;
// Hardware interleaves by the MTU, so a message this small doesn't wait for the others' long packets.
constexpr uint32_t kOvertakingBytes = 512;
constexpr uint8_t kRetryForever = 7;

bool hasImmediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_SEND_WITH_IMM;
}

Kind kindOf(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_RDMA_READ) return Kind::kRead;
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ? Kind::kSend : Kind::kWrite;
}

uint32_t packetBytes(uint64_t bitsPerSecond, uint32_t mtu) {
  if (bitsPerSecond == 0) return kMaxPacketBytes;
  return std::clamp<uint64_t>(bitsPerSecond / 8 * kPacketTime / kSecond / mtu * mtu, mtu, kMaxPacketBytes);
}

// InfiniBand's encoding: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 as the longest.
Time rnrDelay(uint8_t code) {
  const int step = code == 0 ? 32 : code;
  return (step > 1 && step % 2 == 1 ? 15 : 10) * kMicrosecond << step / 2;
}

}  // namespace

void QueuePair::post(const ibv_send_wr& work) {
  const ibv_qp_cap& cap = attributes_.cap;
  const bool inlined = work.send_flags & IBV_SEND_INLINE;
  require(attributes_.qp_state == IBV_QPS_RTS || attributes_.qp_state == IBV_QPS_ERR, "the queue pair is not in RTS");
  require(work.opcode <= IBV_WR_RDMA_READ, "only writes, sends and reads are simulated");
  require(work.opcode != IBV_WR_RDMA_READ || (!inlined && attributes_.max_rd_atomic != 0),
          "a read needs a max_rd_atomic, and cannot be inline");
  require(static_cast<uint32_t>(work.num_sge) <= cap.max_send_sge, "num_sge exceeds max_send_sge");
  require(sends_.slotsInUse < cap.max_send_wr,
          "the send queue is full; a slot is free once a completion at or after it has been polled", ENOMEM);

  SendRequest request{work.wr_id,
                      work.opcode,
                      signalAll_ || (work.send_flags & IBV_SEND_SIGNALED),
                      work.imm_data,
                      work.wr.rdma.remote_addr,
                      work.wr.rdma.rkey,
                      0,
                      now() + nic_.reorderDelay(),
                      {work.sg_list, work.sg_list + work.num_sge}};
  uint64_t length = 0;
  for (const ibv_sge& range : request.list) length += range.length;
  request.length = std::min<uint64_t>(length, UINT32_MAX);
  if (inlined) {
    require(length <= cap.max_inline_data, "the data exceeds max_inline_data", ENOMEM);
    for (const ibv_sge& range : std::exchange(request.list, {})) {
      const auto* bytes = reinterpret_cast<const std::byte*>(range.addr);
      request.inlined.insert(request.inlined.end(), bytes, bytes + range.length);
    }
  }

  sends_.pending.push_back(std::move(request));
  ++sends_.slotsInUse;
  ++device_.counters.sendRequests;
  if (attributes_.qp_state == IBV_QPS_ERR) {
    finishSend(IBV_WC_WR_FLUSH_ERR);
  } else if (phase_ == Phase::kIdle) {
    bookNext();
  }
}

void QueuePair::enter(Phase phase, Time until) {
  if (appointment_) nic_.agenda().erase(*std::exchange(appointment_, std::nullopt));
  if (until != kNever) appointment_ = nic_.agenda().emplace(until, this);
  phase_ = phase;
}

void QueuePair::wake() {
  if (phase_ == Phase::kBooked) return transmit();
  if (phase_ == Phase::kGivingUp && !sends_.pending.empty()) {
    return failSend(IBV_WC_RETRY_EXC_ERR, "the peer is gone, out of reach, or not connected back with the same PSN");
  }
  bookNext();
}

void QueuePair::unblock() {
  if (phase_ == Phase::kBlocked) enter(Phase::kBooked, due_);
}

bool QueuePair::peerIsReachable() const { return isLoopback() || nic_.fabric().reaches(path_, peerSeat()); }

void QueuePair::bookNext() {
  if (nextMessage_ == sends_.posted()) return enter(Phase::kIdle);
  if (!peerIsReachable()) return giveUp();

  const SendRequest& request = nextRequest();
  const uint64_t rate = isLoopback() ? 0 : nic_.fabric().bitsPerSecond(path_);
  nextLength_ = std::min(request.length - nextOffset_, packetBytes(rate, mtuBytes(attributes_.path_mtu)));
  if (rate == 0) {
    due_ = std::max({due_, request.ready, now()});
  } else {
    const Time ready = std::max({request.ready, due_ - kBuffering, now() - kCatchUp});
    Time carried =
        nic_.fabric().book(request.opcode == IBV_WR_RDMA_READ ? path_.reversed() : path_, nextLength_, ready);
    if (request.length <= kOvertakingBytes) carried = std::max(ready, carried - kBuffering);
    due_ = std::max(due_, carried);
  }
  enter(Phase::kBooked, due_);
}

Packet QueuePair::nextPacket() const {
  const SendRequest& request = nextRequest();
  return {.kind = kindOf(request.opcode),
          .hasImmediate = hasImmediate(request.opcode),
          .path = path_,
          .fromQp = qp_num,
          .toQp = attributes_.dest_qp_num,
          .attempt = attempt_,
          .psn = attributes_.sq_psn,
          .mtu = mtuBytes(attributes_.path_mtu),
          .message = nextMessage_,
          .total = request.length,
          .offset = nextOffset_,
          .length = nextLength_,
          .rkey = request.rkey,
          .address = request.address,
          .immediate = request.immediate};
}

void QueuePair::transmit() {
  const SendRequest& request = nextRequest();
  const Packet packet = nextPacket();

  // Keys are checked for every packet: the region may have gone since the last one.
  const bool tooLong = request.length > kMaxMessageBytes;
  if (tooLong || !nic_.memory().allows(*pd, request.list, packet.kind == Kind::kRead ? IBV_ACCESS_LOCAL_WRITE : 0)) {
    if (nextMessage_ != sends_.finished) return enter(Phase::kIdle);  // completions keep their order
    if (tooLong) return failSend(IBV_WC_LOC_LEN_ERR, "the message exceeds max_msg_sz");
    return failSend(IBV_WC_LOC_PROT_ERR, "a local key, its domain, its bounds or its rights are wrong");
  }

  peerTicket_ = nic_.fabric().member(peerSeat()).ticket;
  nic_.watchPeers();
  const Wire::Result result = nic_.wire().send(peerSeat(), packet, [this](std::byte* payload) {
    const SendRequest& source = nextRequest();
    if (source.inlined.empty()) return nic_.memory().gather(*pd, source.list, nextOffset_, payload, nextLength_);
    dmaCopy(payload, source.inlined.data() + nextOffset_, nextLength_);
  });
  if (result == Wire::Result::kGone) return giveUp();
  if (result == Wire::Result::kFull) {
    nic_.noteBlocked(qp_num);
    return enter(Phase::kBlocked);
  }

  attributes_.sq_psn = packet.nextPsn();
  nextOffset_ = packet.isLast() ? 0 : nextOffset_ + nextLength_;
  nextMessage_ += packet.isLast();
  packet.kind == Kind::kRead ? enter(Phase::kReading) : bookNext();
}

void QueuePair::onAnswer(const Packet& packet, const std::byte* payload) {
  if (attributes_.qp_state != IBV_QPS_RTS || packet.attempt != attempt_ || packet.message != sends_.finished) return;
  switch (packet.kind) {
    case Kind::kAck:
      finishSend(IBV_WC_SUCCESS);
      if (phase_ == Phase::kIdle) bookNext();
      return;
    case Kind::kReadData:
      return onReadData(packet, payload);
    case Kind::kNotReady:
      ++device_.counters.rnrWaits;
      if (attributes_.rnr_retry != kRetryForever && rnrWaits_++ == attributes_.rnr_retry) {
        return failSend(IBV_WC_RNR_RETRY_EXC_ERR, "the peer has posted no receive");
      }
      return goBack(packet, rnrDelay(packet.rnrTimer));
    case Kind::kIgnored:
      if (timeouts_ == attributes_.retry_cnt || ackTimeouts(1) == kNever) {
        attempt_ = nic_.newAttempt();
        return giveUp();
      }
      ++timeouts_;
      return goBack(packet, ackTimeouts(1));
    default:
      return failSend(packet.status, "the peer rejected a request");
  }
}

void QueuePair::onReadData(const Packet& packet, const std::byte* payload) {
  const std::vector<ibv_sge>& list = sends_.pending.front().list;
  if (!nic_.memory().allows(*pd, list, IBV_ACCESS_LOCAL_WRITE)) {
    return failSend(IBV_WC_LOC_PROT_ERR, "a read's buffer was deregistered");
  }
  nic_.memory().scatter(*pd, list, packet.offset, payload, packet.length);
  if (packet.isLast()) finishSend(IBV_WC_SUCCESS);
  bookNext();
}

// The responder drops whatever followed `packet`, since its PSN is now out of sequence.
void QueuePair::goBack(const Packet& packet, Time delay) {
  attempt_ = nic_.newAttempt();
  attributes_.sq_psn = packet.psn;
  nextMessage_ = packet.message;
  nextOffset_ = packet.offset;
  due_ = now() + delay;
  enter(Phase::kBackingOff, due_);
}

Time QueuePair::ackTimeouts(int count) const {
  if (const std::optional<Time>& timeout = nic_.config().ackTimeout) return count * *timeout;
  return attributes_.timeout == 0 ? kNever : count * (Time{4096} << attributes_.timeout);
}

// No retry can succeed, so it only remains to take as long as they would.
void QueuePair::giveUp() {
  const Time wait = ackTimeouts(attributes_.retry_cnt + 1 - timeouts_);
  enter(Phase::kGivingUp, wait == kNever ? kNever : now() + wait);
}

bool QueuePair::watchPeer() {
  if (sends_.pending.empty() || phase_ == Phase::kGivingUp) return false;
  if (peerTicket_ == 0 || nic_.peerIsPresent(peerSeat(), peerTicket_)) return true;
  giveUp();
  return false;
}

void QueuePair::finishSend(ibv_wc_status status) {
  const SendRequest& request = sends_.pending.front();
  const Kind kind = kindOf(request.opcode);
  Counters& counters = device_.counters;
  if (status == IBV_WC_SUCCESS) kind == Kind::kRead ? ++counters.reads : counters.bytesWritten += request.length;

  ++sends_.finished;
  if (request.signalled || status != IBV_WC_SUCCESS) {
    const ibv_wc_opcode opcode = kind == Kind::kRead   ? IBV_WC_RDMA_READ
                                 : kind == Kind::kSend ? IBV_WC_SEND
                                                       : IBV_WC_RDMA_WRITE;
    ++counters.sendCompletions;
    complete(send_cq, {request.id, status, opcode, 0, kind == Kind::kRead ? request.length : 0}, &sends_.slotsInUse,
             sends_.finished - std::exchange(sends_.reported, sends_.finished));
  }
  sends_.pending.pop_front();
  timeouts_ = rnrWaits_ = 0;
}

void QueuePair::failSend(ibv_wc_status status, const char* why) {
  explain(std::string(ibv_wc_status_str(status)) + ": " + why);
  finishSend(status);
  enterError();
}

}  // namespace braid::sim
