// The receiving half of a queue pair.
#include "nic.h"

namespace braid::sim {

using Kind = Packet::Kind;

void QueuePair::post(const ibv_recv_wr& work) {
  device_.requireAlive();
  require(attributes_.qp_state != IBV_QPS_RESET, "the queue pair is in RESET");
  require(srq == nullptr, "the queue pair has a shared receive queue");
  ownReceives_.post(work);
  ++device_.counters.recvRequests;
  if (attributes_.qp_state == IBV_QPS_ERR) flushReceives();
}

void QueuePair::onRequest(const Packet& packet, const std::byte* payload) {
  const bool listening = attributes_.qp_state == IBV_QPS_RTR || attributes_.qp_state == IBV_QPS_RTS;
  const bool fromPeer = packet.fromQp == attributes_.dest_qp_num && packet.path.reversed() == path_;
  if (!listening || !fromPeer || stranded_) return flow_->answer(packet.answer(Kind::kIgnored), {});
  if (packet.psn != attributes_.rq_psn) return onOutOfSequence(packet);
  // Ends that disagree on the MTU get on until a message needs a second packet at either.
  const uint32_t mtu = mtuBytes(attributes_.path_mtu);
  if (packet.mtu != mtu && packet.total > std::min(packet.mtu, mtu)) {
    return reject(packet, IBV_WC_REM_INV_REQ_ERR, "the two ends have different path MTUs");
  }

  if (packet.kind == Kind::kWrite) return serveWrite(packet, payload);
  if (packet.kind == Kind::kSend) return serveSend(packet, payload);
  serveRead(packet);
}

void QueuePair::onOutOfSequence(const Packet& packet) {
  // Hardware would also acknowledge a PSN from before the connection began, and so hide a mistake.
  if (psnDistance(packet.psn, attributes_.rq_psn) <= psnsAccepted_) {
    if (packet.kind == Kind::kRead) return serveRead(packet);
    if (packet.isLast()) flow_->answer(packet.answer(Kind::kAck), {});
    return;
  }
  Packet answer = packet.answer(Kind::kIgnored);
  answer.isNak = psnDistance(attributes_.rq_psn, packet.psn) < kPsnWindow && !std::exchange(nakSent_, true);
  answer.psn = attributes_.rq_psn;
  flow_->answer(answer, {});
}

void QueuePair::serveWrite(const Packet& packet, const std::byte* payload) {
  const std::optional<Place> target = admitRemoteAccess(packet, IBV_ACCESS_REMOTE_WRITE);
  const bool notifies = packet.hasImmediate && packet.isLast();
  if (!target || (notifies && !requireReceive(packet))) return;

  if (payload != nullptr) target->write(payload, packet.length);
  accept(packet);
  if (notifies) {
    finishReceive({.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                   .byte_len = packet.total,
                   .imm_data = packet.immediate,
                   .wc_flags = IBV_WC_WITH_IMM});
  }
}

void QueuePair::serveSend(const Packet& packet, const std::byte* payload) {
  if (!requireReceive(packet)) return;
  const ReceiveRequest& receive = *receiving_;
  const ibv_pd& domain = srq != nullptr ? *srq->pd : *pd;
  if (packet.offset + packet.length > receive.length) {
    finishReceive({.status = IBV_WC_LOC_LEN_ERR});
    return reject(packet, IBV_WC_REM_INV_REQ_ERR, "a send is longer than its receive");
  }
  if (packet.length != 0 && !nic_.memory().allows(domain, receive.list, IBV_ACCESS_LOCAL_WRITE)) {
    finishReceive({.status = IBV_WC_LOC_PROT_ERR});
    return reject(packet, IBV_WC_REM_OP_ERR, "a receive's key, its domain, its bounds or its rights are wrong");
  }

  nic_.memory().scatter(domain, receive.list, packet.offset, payload, packet.length);
  accept(packet);
  if (packet.isLast()) {
    finishReceive({.opcode = IBV_WC_RECV,
                   .byte_len = packet.total,
                   .imm_data = packet.hasImmediate ? packet.immediate : 0,
                   .wc_flags = packet.hasImmediate ? unsigned{IBV_WC_WITH_IMM} : 0});
  }
}

void QueuePair::serveRead(const Packet& packet) {
  if (attributes_.max_dest_rd_atomic == 0) return reject(packet, IBV_WC_REM_INV_REQ_ERR, "max_dest_rd_atomic is 0");
  const std::optional<Place> source = admitRemoteAccess(packet, IBV_ACCESS_REMOTE_READ);
  if (!source) return;
  if (packet.psn == attributes_.rq_psn) expectAfter(packet);
  flow_->answer(packet.answer(Kind::kReadData), *source);
}

// Where this packet's part of a write or read is. Rejects the packet unless the whole message is allowed.
std::optional<Place> QueuePair::admitRemoteAccess(const Packet& packet, unsigned right) {
  if ((attributes_.qp_access_flags & right) == 0) {
    reject(packet, IBV_WC_REM_INV_REQ_ERR, "qp_access_flags forbids a peer's request");
    return std::nullopt;
  }
  // The specification lets an empty message have any key.
  if (packet.total == 0 && !nic_.config().checksEmptyWrites) return Place{};
  const Place start = nic_.memory().remote(*pd, packet.rkey, packet.address, packet.total, right);
  if (start) return start + packet.offset;
  reject(packet, IBV_WC_REM_ACCESS_ERR, "a peer's remote key, its domain, its bounds or its rights are wrong");
  return std::nullopt;
}

bool QueuePair::requireReceive(const Packet& packet) {
  if (!receiving_ && !receives_.pending.empty()) receiving_ = receives_.take();
  if (receiving_) return true;
  nakSent_ = true;
  Packet answer = packet.answer(Kind::kNotReady);
  answer.rnrTimer = attributes_.min_rnr_timer;
  flow_->answer(answer, {});
  return false;
}

void QueuePair::expectAfter(const Packet& packet) {
  attributes_.rq_psn = packet.nextPsn();
  psnsAccepted_ = std::min(psnsAccepted_ + psnCount(packet.length, packet.mtu), kPsnWindow);
  nakSent_ = false;
}

void QueuePair::accept(const Packet& packet) {
  expectAfter(packet);
  device_.counters.bytesReceived += packet.length;
  if (packet.isLast()) flow_->answer(packet.answer(Kind::kAck), {});
}

void QueuePair::reject(const Packet& packet, ibv_wc_status status, const char* why) {
  explain(why);
  Packet answer = packet.answer(Kind::kFailed);
  answer.status = status;
  flow_->answer(answer, {});
  if (isLoopback()) return;  // the answer will stop this queue pair; a flush now would hide the cause

  contextOf(context).raise(
      {{.qp = this}, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR});
  enterError();
}

void QueuePair::finishReceive(ibv_wc completion) {
  completion.wr_id = receiving_->id;
  completion.src_qp = attributes_.dest_qp_num;
  receiving_.reset();
  ++device_.counters.recvCompletions;
  complete(recv_cq, completion, &receives_.slotsInUse, 1);
}

// A shared queue keeps its requests for the other queue pairs.
void QueuePair::flushReceives() {
  while (receiving_ || !ownReceives_.pending.empty()) {
    if (!receiving_) receiving_ = ownReceives_.take();
    finishReceive({.status = IBV_WC_WR_FLUSH_ERR});
  }
}

}  // namespace braid::sim
