#include "net/transport/verbs/queue_pair.h"

#include <cerrno>
#include <cstring>
#include <thread>

#include "common/error.h"
#include "common/system.h"

namespace braid::verbs {
namespace {

constexpr uint32_t kPsnMask = (1 << 24) - 1;
constexpr uint8_t kMinRnrTimer = 12;  // 0.64 ms
constexpr uint8_t kRetryForEver = 7;
constexpr uint32_t kMellanox = 0x02c9;

ibv_ah_attr addressOf(const Port& port, const Path& path) {
  ibv_ah_attr address{};
  address.port_num = static_cast<uint8_t>(port.rail.port);
  address.sl = path.serviceLevel;
  if (port.rail.link == Link::kInfiniBand) {
    // The subnet is the 16 bits that follow the floating LID.
    const bool sameSubnet = std::memcmp(&path.local.gid.bytes[6], &path.remote.gid.bytes[6], 2) == 0;
    const uint16_t floating = floatingLid(path.remote.gid);
    address.dlid = sameSubnet || floating == 0 ? path.remote.lid : floating;
    if (sameSubnet && (port.attributes.flags & IBV_QPF_GRH_REQUIRED) == 0) return address;
  } else {
    address.grh.traffic_class = path.trafficClass;
  }
  address.is_global = 1;
  address.grh.flow_label = path.flowLabel;
  address.grh.sgid_index = path.local.gidIndex;
  address.grh.hop_limit = 255;
  std::memcpy(address.grh.dgid.raw, path.remote.gid.bytes.data(), sizeof address.grh.dgid.raw);
  return address;
}

}  // namespace

QueuePair::QueuePair(const Port& port, const Config& config, const NcclSettings& nccl)
    : completions(port.nic->completionsFor(config.receives)),
      member(*completions, config.receives),
      port_(port),
      nccl_(nccl) {
  const Nic& nic = *port.nic;
  ibv_srq* const receives = completions->sharedReceives();
  ibv_qp_init_attr request{.qp_context = &lastWqeReached_,
                           .send_cq = completions->get(),
                           .recv_cq = completions->get(),
                           .srq = receives,
                           .cap = {.max_send_wr = config.sends,
                                   .max_recv_wr = receives != nullptr ? 0 : std::max(config.receives, 1U),
                                   .max_send_sge = 1,
                                   .max_recv_sge = receives != nullptr ? 0U : 1},
                           .qp_type = IBV_QPT_RC};
  queuePair_ = {nic.library().createQp(nic.domain(), &request), {nic.library().destroyQp}};
  if (!queuePair_) {
    const int code = errno;
    throw Error(Fault::kSystem,
                "cannot create a queue pair on {}: {}; it allows {} of them (max_qp) among all processes, and each "
                "connection needs one or two, so use fewer communicators or channels; they also count as locked "
                "memory{}",
                nic.name(), describeErrno(code), nic.limits().max_qp, adviceOnLockedMemory());
  }
  // Other drivers share out a bond's members differently, and Intel's cannot take a queue pair from RESET to INIT
  // again.
  if (port.rail.link == Link::kRoce && nic.limits().vendor_id == kMellanox) {
    port.nic->assignBondMember(config.sendsPayload, [&] { enterInit(config); });
  } else {
    enterInit(config);
  }

  // Numbers are reused, so a random start keeps a former queue pair's stray packets out.
  info_.number = queuePair_->qp_num;
  fillRandom(std::as_writable_bytes(std::span(&info_.psn, 1)));
  info_.psn &= kPsnMask;
  if (nccl.ece != 0) queryEce();
  completions->attach(member, *queuePair_);
}

// Nobody will ask what it had completed, so on mlx5 this takes one command to the NIC, where stop() takes two and a
// wait. Other providers fail to clear a shared receive's completion: irdma's would point at freed memory.
QueuePair::~QueuePair() {
  if (queuePair_ && queuePair_->srq != nullptr && port_.nic->limits().vendor_id != kMellanox) stop();
  completions->detach(member);
  queuePair_.reset();
  completions->topUpReceives();
}

void QueuePair::enterInit(const Config& config) {
  if (queuePair_->state != IBV_QPS_RESET) reset();
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = static_cast<unsigned>(config.remoteAccess),
          .pkey_index = static_cast<uint16_t>(nccl_.partitionKeyIndex),
          .port_num = static_cast<uint8_t>(port_.rail.port)},
         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT", Time::min());
}

void QueuePair::connect(const Path& path, const QueuePairInfo& remote, Time deadline) {
  negotiateEce(remote);
  modify({.qp_state = IBV_QPS_RTR,
          .path_mtu = path.mtu(),
          .rq_psn = remote.psn & kPsnMask,
          .dest_qp_num = remote.number,
          .ah_attr = addressOf(port_, path),
          .max_dest_rd_atomic = 1,
          .min_rnr_timer = kMinRnrTimer},
         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "RTR", deadline);
  modify({.qp_state = IBV_QPS_RTS,
          .sq_psn = info_.psn,
          .max_rd_atomic = 1,
          .timeout = static_cast<uint8_t>(std::min(nccl_.timeout, 31)),
          .retry_cnt = static_cast<uint8_t>(std::min(nccl_.retryCount, 7)),
          .rnr_retry = kRetryForEver},
         IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
         "RTS", deadline);
  if (info_.hasEce != 0) queryEce();
}

void QueuePair::negotiateEce(const QueuePairInfo& remote) {
  ibv_ece options = remote.ece;
  const bool agreed =
      info_.hasEce != 0 && remote.hasEce != 0 && port_.nic->library().setEce(queuePair_.get(), &options) == 0;
  info_.hasEce = agreed ? 1 : 0;
}

void QueuePair::queryEce() {
  const Library& library = port_.nic->library();
  const bool known =
      library.queryEce != nullptr && library.setEce != nullptr && library.queryEce(queuePair_.get(), &info_.ece) == 0;
  info_.hasEce = known ? 1 : 0;
}

void QueuePair::modify(ibv_qp_attr attributes, int mask, const char* state, Time deadline) {
  for (int retries = 0;; ++retries) {
    const int code = port_.nic->library().modifyQp(queuePair_.get(), &attributes, mask);
    if (code == 0) return;
    const auto pause = std::chrono::milliseconds(nccl_.modifyRetrySleepMs) * (retries + 1);
    const bool transient = code == ETIMEDOUT || code == EHOSTUNREACH || nccl_.modifyRetryAll != 0;
    if (!transient || retries == nccl_.modifyRetries || std::chrono::steady_clock::now() + pause > deadline) {
      const bool unreachable = code == ETIMEDOUT || code == EHOSTUNREACH || code == ENETUNREACH;
      const char* advice = "";
      if (unreachable) advice = "; the peer's address does not resolve: check the routes, the VLAN and both GIDs";
      if (code == ENODEV)
        advice = "; its GID is another network namespace's: unset NCCL_IB_GID_INDEX, or give this one an address";
      const bool hasLostGid = code == ENODATA;  // since it was looked up, so the next attempt may work
      throw Error(unreachable || hasLostGid ? Fault::kRemote : Fault::kSystem,
                  "cannot move a queue pair on {} to {}: {}{}", port_.rail.name, state, describeErrno(code), advice);
    }
    std::this_thread::sleep_for(pause);
  }
}

void QueuePair::probe(RemoteAddress scratch, ibv_mtu mtu) {
  ibv_sge packet = port_.nic->scratchPiece(128U << mtu);
  ibv_send_wr write{.sg_list = &packet, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  write.wr.rdma = {scratch.address, static_cast<uint32_t>(scratch.key)};
  completions->reserveSends(member, 1);
  ibv_send_wr* bad = nullptr;
  if (const int code = ibv_post_send(get(), &write, &bad); code != 0)
    throw Error(Fault::kRemote, "the probe failed: {}", describeErrno(code));
}

bool QueuePair::probed() {
  WorkCompletions taken;
  completions->poll(member.own, taken);
  for (const WorkCompletion& completion : taken) {
    if (completion.kind == WorkCompletion::kFailed) {
      throw Error(Fault::kRemote, "the probe failed: {}",
                  port_.nic->describe(completion.status(), completion.vendorError()));
    }
    if (completion.kind != WorkCompletion::kSent)
      throw Error(Fault::kRemote, "the peer used a lane before it was ready");
    completions->releaseSends(member, 1);
  }
  return member.reserved == 0;
}

// A queue pair on the shared receive queue may go on completing receives in the error state, until its last-WQE event.
// A reset or its destruction would discard those, so the receiver would count too few slices.
void QueuePair::stop() {
  if (std::exchange(stopped_, true)) return;
  const bool sharesReceives = queuePair_->srq != nullptr && queuePair_->state >= IBV_QPS_RTR;
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  const bool moved = port_.nic->library().modifyQp(get(), &attributes, IBV_QP_STATE) == 0;
  if (moved && sharesReceives) port_.nic->awaitLastWqe(lastWqeReached_);
  completions->detach(member);
  // Both moves are valid from any state. If the driver refuses them, only destruction is sure to stop the queue pair.
  if (!reset() && !moved) queuePair_.reset();
}

bool QueuePair::reset() const {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
  return port_.nic->library().modifyQp(queuePair_.get(), &attributes, IBV_QP_STATE) == 0;
}

}  // namespace braid::verbs
