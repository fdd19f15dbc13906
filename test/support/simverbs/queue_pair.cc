#include "queue_pair.h"

#include "nic.h"

namespace braid::sim {
namespace {

constexpr uint32_t kEceOptions = 0x3;

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int kInitAttributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kRtrAttributes =
    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRtsAttributes =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int kRtsOptions = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr Transition kTransitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, kInitAttributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInitAttributes},
    {IBV_QPS_INIT, IBV_QPS_RTR, kRtrAttributes, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRtsAttributes, kRtsOptions},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kRtsOptions},
};

Transition findTransition(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return {from, to, 0, 0};
  for (const Transition& transition : kTransitions) {
    if (transition.from == from && transition.to == to) return transition;
  }
  throw Refusal(EINVAL, "no way from state " + std::to_string(from) + " to state " + std::to_string(to));
}

void copyMasked(ibv_qp_attr& to, const ibv_qp_attr& from, int mask) {
  if (mask & IBV_QP_PORT) to.port_num = from.port_num;
  if (mask & IBV_QP_ACCESS_FLAGS) to.qp_access_flags = from.qp_access_flags;
  if (mask & IBV_QP_AV) to.ah_attr = from.ah_attr;
  if (mask & IBV_QP_PATH_MTU) to.path_mtu = from.path_mtu;
  if (mask & IBV_QP_DEST_QPN) to.dest_qp_num = from.dest_qp_num;
  if (mask & IBV_QP_RQ_PSN) to.rq_psn = from.rq_psn & kPsnMask;
  if (mask & IBV_QP_SQ_PSN) to.sq_psn = from.sq_psn & kPsnMask;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) to.max_dest_rd_atomic = from.max_dest_rd_atomic;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) to.max_rd_atomic = from.max_rd_atomic;
  if (mask & IBV_QP_MIN_RNR_TIMER) to.min_rnr_timer = from.min_rnr_timer;
  if (mask & IBV_QP_TIMEOUT) to.timeout = from.timeout;
  if (mask & IBV_QP_RETRY_CNT) to.retry_cnt = from.retry_cnt;
  if (mask & IBV_QP_RNR_RETRY) to.rnr_retry = from.rnr_retry;
}

CompletionQueue& queueOf(ibv_cq* cq) { return *static_cast<CompletionQueue*>(cq); }
SharedReceiveQueue& queueOf(ibv_srq* srq) { return *static_cast<SharedReceiveQueue*>(srq); }

}  // namespace

QueuePair::QueuePair(ibv_pd& domain, const ibv_qp_init_attr& init)
    : ibv_qp{domain.context, init.qp_context, &domain, init.send_cq, init.recv_cq, init.srq, 0, 0,
             IBV_QPS_RESET,  IBV_QPT_RC},
      nic_(deviceOf(context).nic),
      device_(deviceOf(context)),
      flow_(nic_.medium().openFlow(*this)),
      signalAll_(init.sq_sig_all != 0),
      eceOptions_(kEceOptions),
      receives_(srq != nullptr ? queueOf(srq).receives : ownReceives_) {
  ibv_qp_cap cap = init.cap;
  if (srq != nullptr) cap.max_recv_wr = cap.max_recv_sge = 0;
  require(init.qp_type == IBV_QPT_RC, "only RC is simulated", EOPNOTSUPP);
  require(srq == nullptr || srq->context == context, "the shared receive queue must belong to the domain's context");
  require(send_cq != nullptr && recv_cq != nullptr && send_cq->context == context && recv_cq->context == context,
          "both completion queues must belong to the domain's context");
  require(cap.max_send_wr <= kMaxQueueDepth && cap.max_recv_wr <= kMaxQueueDepth, "a queue exceeds max_qp_wr");
  require(cap.max_send_sge <= kMaxSge && cap.max_recv_sge <= kMaxSge, "a list exceeds max_sge");
  require(cap.max_inline_data <= nic_.config().maxInline, "max_inline_data exceeds SIMVERBS_MAX_INLINE");
  handle = qp_num = flow_->number();
  attributes_.cap = cap;
  ownReceives_ = {cap.max_recv_wr, cap.max_recv_sge};

  ++static_cast<Domain*>(pd)->users;
  ++queueOf(send_cq).users;
  ++queueOf(recv_cq).users;
  if (srq != nullptr) ++queueOf(srq).users;
  device_.counters.pinnedBytes += pinnedBytes();
  ++device_.counters.qpsLive;
  ++device_.counters.qpsTotal;
}

QueuePair::~QueuePair() {
  reset();
  --static_cast<Domain*>(pd)->users;
  --queueOf(send_cq).users;
  --queueOf(recv_cq).users;
  if (srq != nullptr) --queueOf(srq).users;
  device_.counters.pinnedBytes -= pinnedBytes();
  --device_.counters.qpsLive;
}

uint64_t QueuePair::pinnedBytes() const {
  return queueBytes(attributes_.cap.max_send_wr, kSendRequestBytes) +
         queueBytes(attributes_.cap.max_recv_wr, kReceiveRequestBytes);
}

void QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_state to = mask & IBV_QP_STATE ? wanted.qp_state : attributes_.qp_state;
  if (to != IBV_QPS_ERR && to != IBV_QPS_RESET) device_.requireAlive();
  const Transition transition = findTransition(attributes_.qp_state, to);
  require((mask & transition.required) == transition.required, "the mask lacks an attribute that this step needs");
  require((mask & ~(transition.required | transition.optional | IBV_QP_STATE)) == 0,
          "the mask has an attribute that this step cannot change");
  requireValid(wanted, mask);

  if (transition.from == IBV_QPS_RESET && to == IBV_QPS_INIT) onSecondMember_ = device_.turns++ % 2 == 1;
  if ((mask & IBV_QP_AV) && device_.unresolved < nic_.config().unresolved) {
    throw Refusal(device_.unresolved++ % 2 == 0 ? EHOSTUNREACH : ETIMEDOUT, "the address does not resolve yet");
  }
  if (mask & IBV_QP_AV) {
    path_ = device_.addresses.resolve(wanted.ah_attr);
    flow_->connect(path_, wanted.dest_qp_num, wanted.ah_attr.grh.flow_label);
    device_.counters.lastServiceLevel = wanted.ah_attr.sl;
    if (wanted.ah_attr.is_global) {
      device_.counters.lastTrafficClass = wanted.ah_attr.grh.traffic_class;
      device_.counters.lastFlowLabel = wanted.ah_attr.grh.flow_label;
    }
  }
  if (mask & IBV_QP_SQ_PSN) firstAttempt_ = attempt_ = nic_.newAttempt();
  copyMasked(attributes_, wanted, mask);
  if (to == IBV_QPS_ERR) enterError();
  state = attributes_.qp_state = to;
  if (to == IBV_QPS_RESET) reset();
}

void QueuePair::requireValid(const ibv_qp_attr& wanted, int mask) const {
  const auto check = [mask](int attribute, bool holds, const char* why) { require(!(mask & attribute) || holds, why); };
  check(IBV_QP_CUR_STATE, wanted.cur_qp_state == attributes_.qp_state, "cur_qp_state is not the current state");
  check(IBV_QP_PORT, wanted.port_num == 1, "port_num must be 1");
  check(IBV_QP_PKEY_INDEX, wanted.pkey_index == 0, "pkey_index must be 0");
  check(IBV_QP_PATH_MTU, wanted.path_mtu >= IBV_MTU_256 && wanted.path_mtu <= device_.config.mtu,
        "path_mtu must be from IBV_MTU_256 to the port's active MTU");
  check(IBV_QP_AV, wanted.ah_attr.is_global || !nic_.config().needsGrh, "this port needs ah_attr.is_global");
  check(IBV_QP_DEST_QPN, wanted.dest_qp_num < 1U << 24, "dest_qp_num has more than 24 bits");
  check(IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic <= kMaxReads, "max_dest_rd_atomic must be at most 16");
  check(IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic <= kMaxReads, "max_rd_atomic must be at most 16");
  check(IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer < 32, "min_rnr_timer must be below 32");
  check(IBV_QP_TIMEOUT, wanted.timeout < 32, "timeout must be below 32");
  check(IBV_QP_RETRY_CNT, wanted.retry_cnt < 8, "retry_cnt must be below 8");
  check(IBV_QP_RNR_RETRY, wanted.rnr_retry < 8, "rnr_retry must be below 8");
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& init) const {
  attributes = attributes_;
  attributes.cur_qp_state = attributes_.qp_state;
  init = {qp_context, send_cq, recv_cq, srq, attributes_.cap, IBV_QPT_RC, signalAll_};
}

void QueuePair::setEce(ibv_ece& wanted) {
  require(wanted.vendor_id == kVendorId && wanted.comp_mask == 0, "these are another vendor's ECE options");
  require(attributes_.qp_state <= IBV_QPS_INIT, "ECE options must be set before RTR");
  eceOptions_ = wanted.options &= kEceOptions;
  ++device_.counters.eceSet;
}

// Forgets all work, and the completions that nobody has polled.
void QueuePair::reset() {
  enter(Phase::kIdle);
  stopTimer();
  queueOf(send_cq).purge(qp_num);
  queueOf(recv_cq).purge(qp_num);
  attributes_ = {.cap = attributes_.cap};
  sends_ = {};
  if (std::exchange(receiving_, std::nullopt)) --receives_.slotsInUse;
  ownReceives_ = {attributes_.cap.max_recv_wr, attributes_.cap.max_recv_sge};
  nextMessage_ = doubtedBefore_ = nextOffset_ = psnsAccepted_ = timeouts_ = rnrWaits_ = 0;
  stranded_ = nakSent_ = false;
}

void QueuePair::onDeviceChange() {
  if (device_.condition.failed) {
    stranded_ = true;
    stopTimer();
    return enter(Phase::kIdle);
  }
  if (stranded_ || (attributes_.qp_state != IBV_QPS_RTR && attributes_.qp_state != IBV_QPS_RTS)) return;
  stranded_ = !device_.addresses.isSourceOf(attributes_.ah_attr.grh.sgid_index, path_);
  if (stranded_ && needsPeer()) giveUp();
}

void QueuePair::enterError() {
  if (std::exchange(attributes_.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  enter(Phase::kIdle);
  stopTimer();
  if (device_.condition.failed) return;
  while (!sends_.pending.empty()) finishSend(IBV_WC_WR_FLUSH_ERR);
  flushReceives();
  // bnxt_re's provider frees a shared receive that the NIC has flushed, and reports nothing.
  if (srq != nullptr && nic_.config().silentFlush && !receives_.pending.empty()) {
    receives_.take();
    --receives_.slotsInUse;
  }
  if (srq == nullptr || !nic_.config().lastWqeEvent) return;
  // A NIC may complete shared receives as late as this event, so here they are always that late.
  queueOf(recv_cq).withhold(qp_num, &receives_.slotsInUse);
  contextOf(context).raise({{.qp = this}, IBV_EVENT_QP_LAST_WQE_REACHED});
}

void QueuePair::explain(const std::string& what) const {
  nic_.config().explain(std::string(device_.name) + " queue pair " + std::to_string(qp_num) + ": " + what);
}

void QueuePair::complete(ibv_cq* cq, ibv_wc completion, uint32_t* slotsInUse, uint32_t slots) {
  if (completion.status != IBV_WC_SUCCESS) {
    // Only these fields are defined after an error. The opcode is spoilt so that nobody comes to rely on it.
    completion = {completion.wr_id, completion.status, static_cast<ibv_wc_opcode>(0x7f)};
    ++device_.counters.errorCompletions;
  }
  completion.qp_num = qp_num;
  queueOf(cq).add(completion, slotsInUse, slots);
}

}  // namespace braid::sim
