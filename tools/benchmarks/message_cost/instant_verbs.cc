#include "instant_verbs.h"

#include <infiniband/verbs.h>
#include <sys/eventfd.h>

#include <array>
#include <cstring>
#include <mutex>
#include <thread>

#include "common/ring.h"

#undef ibv_query_port
#undef ibv_reg_mr

namespace braid::cost {

std::atomic<bool> completionsAreHeld{false};

namespace {

constexpr int kDepth = 1 << 14;

using Receives = Ring<uint64_t, kDepth>;

struct Completions : ibv_cq {
  Ring<ibv_wc, kDepth> entries;
};

struct SharedReceives : ibv_srq {
  Receives receives;
};

struct QueuePair : ibv_qp {
  Receives& receives() { return srq != nullptr ? static_cast<SharedReceives*>(srq)->receives : ownReceives; }

  uint32_t peer = 0;
  Receives ownReceives;
};

// Real drivers also take a spin lock in each call.
class SpinLock {
 public:
  void lock() {
    while (taken_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> taken_{false};
};

SpinLock portLock;
ibv_device theDevice{.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "instant0"};
std::array<ibv_device*, 2> deviceList{&theDevice};
std::array<QueuePair*, 256> queuePairs;  // by number
std::atomic<uint32_t> lastQueuePair{1};

// Not memcpy, since the C library's instructions are charged to the plugin.
void copyWords(uint64_t target, const ibv_sge& source) {
  auto* const to = reinterpret_cast<volatile uint64_t*>(target);
  const auto* const from = reinterpret_cast<const uint64_t*>(source.addr);
  for (size_t word = 0; word < source.length / sizeof *from; ++word) to[word] = from[word];
}

void complete(ibv_cq* queue, const ibv_wc& completion) { static_cast<Completions*>(queue)->entries.push(completion); }

int postSend(ibv_qp* qp, ibv_send_wr* work, ibv_send_wr** refused) {
  const std::lock_guard lock(portLock);
  QueuePair& peer = *queuePairs[static_cast<QueuePair*>(qp)->peer];
  for (; work != nullptr; work = work->next) {
    const bool notifies = work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    if (work->num_sge > 1 || (notifies ? peer.receives().empty() : work->opcode != IBV_WR_RDMA_WRITE)) {
      *refused = work;
      return EINVAL;
    }
    const uint32_t length = work->num_sge != 0 ? work->sg_list->length : 0;
    if (length != 0 && length <= kLongestCopiedWrite) copyWords(work->wr.rdma.remote_addr, *work->sg_list);
    if (notifies) {
      complete(peer.recv_cq, {.wr_id = peer.receives().pop(),
                              .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                              .byte_len = length,
                              .imm_data = work->imm_data,
                              .qp_num = peer.qp_num,
                              .wc_flags = IBV_WC_WITH_IMM});
    }
    if ((work->send_flags & IBV_SEND_SIGNALED) != 0)
      complete(qp->send_cq, {.wr_id = work->wr_id, .opcode = IBV_WC_RDMA_WRITE, .qp_num = qp->qp_num});
  }
  return 0;
}

int postReceives(Receives& receives, const ibv_recv_wr* work) {
  const std::lock_guard lock(portLock);
  for (; work != nullptr; work = work->next) receives.push(work->wr_id);
  return 0;
}

int pollCq(ibv_cq* queue, int most, ibv_wc* completions) {
  const std::lock_guard lock(portLock);
  auto& entries = static_cast<Completions*>(queue)->entries;
  int count = 0;
  while (count < most && !entries.empty() && !completionsAreHeld) completions[count++] = entries.pop();
  return count;
}

}  // namespace

// Nothing is freed: the program makes one connection.
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 1;
  return deviceList.data();
}

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new ibv_context{.device = device, .async_fd = eventfd(0, EFD_CLOEXEC)};
  context->ops.poll_cq = pollCq;
  context->ops.post_send = postSend;
  context->ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* work, ibv_recv_wr**) {
    return postReceives(static_cast<QueuePair*>(qp)->ownReceives, work);
  };
  context->ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* work, ibv_recv_wr**) {
    return postReceives(static_cast<SharedReceives*>(srq)->receives, work);
  };
  return context;
}

int ibv_query_device(ibv_context*, ibv_device_attr* attributes) {
  *attributes = {.max_qp = queuePairs.size(),
                 .max_qp_wr = kDepth,
                 .max_sge = 1,
                 .max_cq = kDepth,
                 .max_cqe = kDepth,
                 .max_qp_rd_atom = 1,
                 .max_qp_init_rd_atom = 1,
                 .max_srq = kDepth,
                 .max_srq_wr = kDepth,
                 .max_srq_sge = 1,
                 .max_pkeys = 1,
                 .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* result) {
  constexpr uint8_t kFourLanes = 2;
  constexpr uint8_t kHundredGigabitLane = 128;
  const ibv_port_attr attributes{.state = IBV_PORT_ACTIVE,
                                 .max_mtu = IBV_MTU_4096,
                                 .active_mtu = IBV_MTU_4096,
                                 .gid_tbl_len = 1,
                                 .max_msg_sz = 1U << 30,
                                 .pkey_tbl_len = 1,
                                 .lid = 1,
                                 .active_width = kFourLanes,
                                 .active_speed = kHundredGigabitLane,
                                 .link_layer = IBV_LINK_LAYER_INFINIBAND};
  std::memcpy(result, &attributes, offsetof(ibv_port_attr, port_cap_flags2));
  return 0;
}

int ibv_query_gid(ibv_context*, uint8_t, int, ibv_gid* gid) {
  *gid = {.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return 0;
}

int ibv_query_pkey(ibv_context*, uint8_t, int, __be16* key) {
  *key = 0xffff;
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event*) {
  eventfd_t never = 0;
  return eventfd_read(context->async_fd, &never);
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int) {
  return new ibv_mr{.context = pd->context, .pd = pd, .addr = address, .length = length, .lkey = 1, .rkey = 1};
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cookie, ibv_comp_channel*, int) {
  return new Completions{{.context = context, .cq_context = cookie, .cqe = entries}};
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr*) { return new SharedReceives{{.context = pd->context}}; }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  const uint32_t number = ++lastQueuePair;
  return queuePairs.at(number) = new QueuePair{{.context = pd->context,
                                                .pd = pd,
                                                .send_cq = init->send_cq,
                                                .recv_cq = init->recv_cq,
                                                .srq = init->srq,
                                                .qp_num = number,
                                                .qp_type = init->qp_type}};
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  if ((mask & IBV_QP_DEST_QPN) != 0) static_cast<QueuePair*>(qp)->peer = attributes->dest_qp_num;
  return 0;
}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }
const char* ibv_event_type_str(ibv_event_type) { return "an event"; }
const char* ibv_wc_status_str(ibv_wc_status) { return "a status"; }
void ibv_free_device_list(ibv_device**) {}
void ibv_ack_async_event(ibv_async_event*) {}
int ibv_query_qp(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*) { return EOPNOTSUPP; }
int ibv_fork_init() { return 0; }
int ibv_close_device(ibv_context*) { return 0; }
int ibv_dealloc_pd(ibv_pd*) { return 0; }
int ibv_dereg_mr(ibv_mr*) { return 0; }
int ibv_destroy_cq(ibv_cq*) { return 0; }
int ibv_destroy_srq(ibv_srq*) { return 0; }
int ibv_destroy_qp(ibv_qp*) { return 0; }

}  // extern "C"
}  // namespace braid::cost
