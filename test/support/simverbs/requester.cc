// The sending half of a queue pair.
#include <algorithm>

#include "nic.h"

namespace braid::sim {
namespace {

using Kind = Packet::Kind;

constexpr uint8_t kRetryForever = 7;
constexpr const char* kNoAnswer = "the peer is gone, out of reach, or not connected back with the same PSN";

bool hasImmediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_SEND_WITH_IMM;
}

Kind kindOf(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_RDMA_READ) return Kind::kRead;
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ? Kind::kSend : Kind::kWrite;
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
  device_.requireAlive();
  require(attributes_.qp_state == IBV_QPS_RTS || attributes_.qp_state == IBV_QPS_ERR, "the queue pair is not in RTS");
  require(work.opcode <= IBV_WR_RDMA_READ, "only writes, sends and reads are simulated");
  require(work.opcode != IBV_WR_RDMA_READ || (!inlined && attributes_.max_rd_atomic != 0),
          "a read needs a max_rd_atomic, and cannot be inline");
  require(static_cast<uint32_t>(work.num_sge) <= cap.max_send_sge, "num_sge exceeds max_send_sge", ENOMEM);
  require(sends_.slotsInUse < cap.max_send_wr,
          "the send queue is full; a slot is free once a completion at or after it has been polled", ENOMEM);

  SendRequest request{work.wr_id,
                      work.opcode,
                      signalAll_ || (work.send_flags & IBV_SEND_SIGNALED),
                      work.imm_data,
                      work.wr.rdma.remote_addr,
                      work.wr.rdma.rkey,
                      0,
                      nic_.medium().now() + nic_.reorderDelay(),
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

  request.psn = sends_.pending.empty() ? attributes_.sq_psn : psnAfter(sends_.pending.back());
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
  flow_->wakeAt(until);
  phase_ = phase;
}

void QueuePair::wake() {
  if (phase_ == Phase::kBooked) return transmit();
  if (phase_ == Phase::kGivingUp && !sends_.pending.empty()) {
    return failSend(IBV_WC_RETRY_EXC_ERR, kNoAnswer);
  }
  bookNext();
}

void QueuePair::bookNext() {
  if (nextMessage_ == sends_.posted()) return enter(Phase::kIdle);
  if (stranded_ || !flow_->peerIsReachable()) return giveUp();

  const SendRequest& request = nextRequest();
  nextLength_ = flow_->book({request.length, request.length - nextOffset_, mtuBytes(attributes_.path_mtu),
                             request.opcode == IBV_WR_RDMA_READ, request.ready});
  phase_ = Phase::kBooked;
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

  const Flow::Result result = flow_->send(packet);
  if (result == Flow::Result::kGone) return giveUp();
  if (result == Flow::Result::kFull) return;

  attributes_.sq_psn = packet.nextPsn();
  nextOffset_ = packet.isLast() ? 0 : nextOffset_ + nextLength_;
  nextMessage_ += packet.isLast();
  packet.kind == Kind::kRead ? enter(Phase::kReading) : bookNext();
  setTimer();
}

void QueuePair::fill(std::byte* payload) const {
  const SendRequest& source = nextRequest();
  if (source.inlined.empty()) return nic_.memory().gather(*pd, source.list, nextOffset_, payload, nextLength_);
  dmaCopy(payload, source.inlined.data() + nextOffset_, nextLength_);
}

void QueuePair::onAnswer(const Packet& packet, const std::byte* payload) {
  if (attributes_.qp_state != IBV_QPS_RTS || stranded_ || packet.attempt < firstAttempt_ || packet.attempt > attempt_ ||
      packet.message < sends_.finished || packet.message >= sends_.posted()) {
    return;
  }
  const bool current = packet.attempt == attempt_;
  switch (packet.kind) {
    case Kind::kAck:
      acknowledgeBefore(packet.message + 1);
      break;
    case Kind::kReadData:
      acknowledgeBefore(packet.message);
      if (current) onReadData(packet, payload);
      break;
    case Kind::kNotReady:
      acknowledgeBefore(packet.message);
      if (!current) break;
      ++device_.counters.rnrWaits;
      if (attributes_.rnr_retry != kRetryForever && rnrWaits_++ == attributes_.rnr_retry) {
        return failSend(IBV_WC_RNR_RETRY_EXC_ERR, "the peer has posted no receive");
      }
      goBack(packet.message, packet.offset, rnrDelay(packet.rnrTimer));
      break;
    case Kind::kLost:
      if (current && packet.message == sends_.finished) goBack(packet.message, packet.offset, 0);
      break;
    case Kind::kIgnored:
      if (current) onIgnored(packet);
      break;
    default:
      acknowledgeBefore(packet.message);
      return failSend(packet.status, "the peer rejected a request");
  }
  setTimer();
}

void QueuePair::onReadData(const Packet& packet, const std::byte* payload) {
  const std::vector<ibv_sge>& list = sends_.pending.front().list;
  if (!nic_.memory().allows(*pd, list, IBV_ACCESS_LOCAL_WRITE)) {
    return failSend(IBV_WC_LOC_PROT_ERR, "a read's buffer was deregistered");
  }
  nic_.memory().scatter(*pd, list, packet.offset, payload, packet.length);
  if (packet.isLast()) finishSend(IBV_WC_SUCCESS);
  stopTimer();
  bookNext();
}

void QueuePair::onIgnored(const Packet& packet) {
  doubtedBefore_ = std::max(doubtedBefore_, packet.message + 1);
  doubtedAttempt_ = attempt_;
  if (!packet.isNak || phase_ == Phase::kGivingUp) return;
  for (uint64_t message = sends_.finished; message <= packet.message; ++message) {
    const SendRequest& request = sends_.pending[message - sends_.finished];
    const uint32_t packets = psnDistance(request.psn, packet.psn);
    if (packets >= psnCount(request.length, packet.mtu)) continue;
    acknowledgeBefore(message);
    return goBack(message, packets * packet.mtu, 0);
  }
}

uint32_t QueuePair::psnAfter(const SendRequest& request) const {
  return (request.psn + psnCount(request.length, mtuBytes(attributes_.path_mtu))) & kPsnMask;
}

// An answer also stands for the earlier ones, which may have been lost. None of those is a read's, since nothing
// follows a read until it is done.
void QueuePair::acknowledgeBefore(uint64_t message) {
  if (message == sends_.finished) return;
  const bool overtaken = nextMessage_ < message;
  if (overtaken) {
    attributes_.sq_psn = psnAfter(sends_.pending[message - 1 - sends_.finished]);
    nextMessage_ = message;
    nextOffset_ = 0;
  }
  while (sends_.finished < message) finishSend(IBV_WC_SUCCESS);
  stopTimer();
  if (overtaken || phase_ == Phase::kIdle) bookNext();
}

// The responder drops whatever followed this place, since its PSN is now out of sequence.
void QueuePair::goBack(uint64_t message, uint32_t offset, Time delay) {
  attempt_ = nic_.newAttempt();
  nextMessage_ = message;
  nextOffset_ = offset;
  attributes_.sq_psn = (nextRequest().psn + offset / mtuBytes(attributes_.path_mtu)) & kPsnMask;
  stopTimer();
  enter(Phase::kBackingOff, nic_.medium().now() + delay);
}

// Only a message's last packet is acknowledged, so the timer starts once the oldest message has left, or is ignored.
void QueuePair::setTimer() {
  if (timerRuns_ || phase_ == Phase::kGivingUp) return;
  const bool doubted = doubtedBefore_ > sends_.finished;
  const bool hasLeft = phase_ == Phase::kReading || nextMessage_ > sends_.finished;
  if (doubted ? !hasLeft && doubtedAttempt_ != attempt_ : !hasLeft || flow_->reportsLosses()) return;
  const Time wait = ackTimeouts(1);
  timerRuns_ = wait != kNever;
  if (timerRuns_) flow_->timeOutAt(nic_.medium().now() + wait);
}

void QueuePair::stopTimer() {
  if (std::exchange(timerRuns_, false)) flow_->timeOutAt(kNever);
}

void QueuePair::onTimeout() {
  stopTimer();
  if (timeouts_++ == attributes_.retry_cnt) return failSend(IBV_WC_RETRY_EXC_ERR, kNoAnswer);
  goBack(sends_.finished, 0, 0);
}

Time QueuePair::ackTimeouts(int count) const {
  if (const std::optional<Time>& timeout = nic_.config().ackTimeout) return count * *timeout;
  return attributes_.timeout == 0 ? kNever : count * (Time{4096} << attributes_.timeout);
}

// No retry can succeed, so it only remains to take as long as they would.
void QueuePair::giveUp() {
  stopTimer();
  const Time wait = ackTimeouts(attributes_.retry_cnt + 1 - timeouts_);
  enter(Phase::kGivingUp, wait == kNever ? kNever : nic_.medium().now() + wait);
}

void QueuePair::finishSend(ibv_wc_status status) {
  const SendRequest& request = sends_.pending.front();
  const Kind kind = kindOf(request.opcode);
  Counters& counters = device_.counters;
  if (status == IBV_WC_SUCCESS) kind == Kind::kRead ? ++counters.reads : counters.bytesWritten += request.length;
  if (status == IBV_WC_SUCCESS && kind != Kind::kRead && onSecondMember_)
    counters.bytesOnSecondMember += request.length;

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
