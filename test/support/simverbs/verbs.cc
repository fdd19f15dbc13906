// The verbs front end: libibverbs' entry points and its ways of reporting errors. libibverbs.map gives the versions.
#include <sys/eventfd.h>

#include <type_traits>

#include "gpu.h"
#include "process.h"
#include "virtual/network.h"

// The header wraps these in inline functions that call the symbols defined here.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace braid::sim {
namespace {

// Runs `body`. A failure sets errno, and gives null where the call returns a pointer and errno's value elsewhere.
template <typename Body>
auto guarded(const char* call, const Config& config, Body body) {
  using Result = decltype(body());
  int code = 0;
  try {
    if constexpr (std::is_pointer_v<Result>) {
      return body();
    } else {
      body();
      return 0;
    }
  } catch (const std::exception& error) {
    const auto* refusal = dynamic_cast<const Refusal*>(&error);
    code = refusal != nullptr ? refusal->code() : ENOMEM;
    config.explain(std::string(call) + ": " + error.what());
  }
  errno = code;
  if constexpr (std::is_pointer_v<Result>) {
    return Result{};
  } else {
    return code;
  }
}

// The same, under the lock of the context's NIC.
template <typename Body>
auto locked(const char* call, ibv_context* context, Body body) {
  Nic& nic = deviceOf(context).nic;
  return guarded(call, nic.config(), [&] {
    Nic::Lock lock = nic.lock();
    if constexpr (std::is_invocable_v<Body, Nic&>) {
      return body(nic);
    } else {
      return body(nic, lock);
    }
  });
}

// Requests before a refused one stay posted.
template <typename Work>
int postChain(const char* call, ibv_qp* qp, Work* work, Work** refused, uint64_t Counters::*doorbells) {
  const int result = locked(call, qp->context, [&](Nic& nic) {
    ++(deviceOf(qp->context).counters.*doorbells);
    Calls calls{.doorbells = std::is_same_v<Work, ibv_send_wr> ? 1 : 0};
    try {
      for (; work != nullptr; work = work->next, ++calls.requests) static_cast<QueuePair*>(qp)->post(*work);
    } catch (...) {
      nic.medium().ringDoorbell();
      throw;
    }
    nic.medium().ringDoorbell();
    nic.medium().charge(calls);
  });
  if (result != 0) *refused = work;
  return result;
}

int postSend(ibv_qp* qp, ibv_send_wr* work, ibv_send_wr** refused) {
  return postChain("ibv_post_send", qp, work, refused, &Counters::sendDoorbells);
}

int postRecv(ibv_qp* qp, ibv_recv_wr* work, ibv_recv_wr** refused) {
  return postChain("ibv_post_recv", qp, work, refused, &Counters::recvDoorbells);
}

int postSrqRecv(ibv_srq* srq, ibv_recv_wr* work, ibv_recv_wr** refused) {
  ReceiveQueue& receives = static_cast<SharedReceiveQueue*>(srq)->receives;
  int result = locked("ibv_post_srq_recv", srq->context, [&](Nic& nic) {
    deviceOf(srq->context).requireAlive();
    Counters& counters = deviceOf(srq->context).counters;
    ++counters.recvDoorbells;
    for (; work != nullptr && receives.slotsInUse < receives.depth; work = work->next, ++counters.recvRequests) {
      receives.post(*work);
      nic.medium().charge({.requests = 1});
    }
  });
  // Posting until the queue is full is how programs fill it, so that is not worth a line on stderr.
  if (result == 0 && work != nullptr) result = errno = ENOMEM;
  if (result != 0) *refused = work;
  return result;
}

int pollCq(ibv_cq* cq, int count, ibv_wc* completions) noexcept {
  Nic& nic = deviceOf(cq->context).nic;
  const int found = nic.poll(*static_cast<CompletionQueue*>(cq), count, completions);
  nic.medium().charge({.polls = 1, .completions = std::max(found, 0)});
  return found;
}

int refuseNotification(ibv_cq*, int) { return EOPNOTSUPP; }

const Config& configOf(ibv_context* context) { return deviceOf(context).nic.config(); }

int failWith(int code) { return errno = code; }

}  // namespace
}  // namespace braid::sim

using namespace braid::sim;

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  return guarded(__func__, Config{}, [&] { return Process::instance().listDevices(count); });
}

void ibv_free_device_list(ibv_device** list) { Process::instance().freeList(list); }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(ibv_device* device) { return static_cast<Device*>(device)->addresses.guid(); }

int ibv_fork_init() { return 0; }

ibv_context* ibv_open_device(ibv_device* device) {
  return guarded(__func__, Config{}, [&] {
    Context& context = Process::instance().open(*static_cast<Device*>(device));
    context.ops.post_send = postSend;
    context.ops.post_recv = postRecv;
    context.ops.post_srq_recv = postSrqRecv;
    context.ops.poll_cq = pollCq;
    context.ops.req_notify_cq = refuseNotification;
    return &context;
  });
}

int ibv_close_device(ibv_context* context) {
  return guarded(__func__, Config{}, [&] { Process::instance().close(contextOf(context)); }) == 0 ? 0 : -1;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  const Config& config = configOf(context);
  const __be64 guid = deviceOf(context).addresses.guid();
  *attributes = {.fw_ver = "simverbs",
                 .node_guid = guid,
                 .sys_image_guid = config.oneCard ? deviceOf(context).addresses.guidOf(0) : guid,
                 .max_mr_size = UINT64_MAX,
                 .page_size_cap = ~uint64_t{4095},
                 .vendor_id = config.bond ? kMellanox : kVendorId,
                 .max_qp = config.maxQp,
                 .max_qp_wr = kMaxQueueDepth,
                 .device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
                 .max_sge = kMaxSge,
                 .max_sge_rd = kMaxSge,
                 .max_cq = config.maxCq,
                 .max_cqe = config.maxCqe,
                 .max_mr = 1 << 22,
                 .max_pd = 1 << 22,
                 .max_qp_rd_atom = kMaxReads,
                 .max_res_rd_atom = kMaxReads * config.maxQp,
                 .max_qp_init_rd_atom = kMaxReads,
                 .max_srq = config.srq ? kMaxSrqs : 0,
                 .max_srq_wr = config.srq ? int{kMaxQueueDepth} : 0,
                 .max_srq_sge = config.srq ? int{kMaxSge} : 0,
                 .max_pkeys = 1,
                 .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* result) {
  if (port != 1) return failWith(EINVAL);
  const Device& device = deviceOf(context);
  const bool infiniBand = device.config.link == Link::kInfiniBand;
  constexpr uint8_t kLinkUp = 5;
  constexpr uint8_t kLinkDisabled = 3;
  const Nic::Lock held = device.nic.lock();
  const bool down = device.condition.down;
  const ibv_port_attr attributes{
      .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = device.config.mtu,
      .gid_tbl_len = kGidTableLength,
      .max_msg_sz = kMaxMessageBytes,
      .pkey_tbl_len = 1,
      .lid = device.addresses.lid(),
      .sm_lid = infiniBand,
      .max_vl_num = 1,
      .active_width = device.config.speed.width,
      .active_speed = device.config.speed.lane,
      .phys_state = down ? kLinkDisabled : kLinkUp,
      .link_layer = uint8_t(infiniBand ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET),
      .flags = uint8_t(infiniBand && !configOf(context).needsGrh ? 0 : IBV_QPF_GRH_REQUIRED)};
  // This symbol's structure ends before the fields that later releases added.
  std::memcpy(result, &attributes, offsetof(ibv_port_attr, port_cap_flags2));
  return 0;
}

// In units of 100 Mbit/s. Only a bond has more to say than ibv_query_port.
int ibv_query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) {
  if (!configOf(context).bond) return failWith(EOPNOTSUPP);
  if (port != 1) return failWith(EINVAL);
  *speed = 2 * deviceOf(context).config.speed.bitsPerSecond / 100'000'000;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t flags,
                      size_t entrySize) {
  if (port != 1 || index >= kGidTableLength || flags != 0 || entrySize < sizeof *entry) return failWith(EINVAL);
  const Nic::Lock held = deviceOf(context).nic.lock();
  const std::optional<ibv_gid_entry> found = deviceOf(context).addresses.gid(index);
  if (!found) return failWith(ENODATA);
  *entry = *found;
  return 0;
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  ibv_gid_entry entry{};
  if (_ibv_query_gid_ex(context, port, index, &entry, 0, sizeof entry) == EINVAL) return -1;
  *gid = entry.gid;
  return 0;
}

int ibv_query_pkey(ibv_context*, uint8_t port, int index, __be16* pkey) {
  if (port != 1 || index != 0) return failWith(EINVAL), -1;
  *pkey = 0xffff;
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  std::optional<ibv_async_event> taken;
  for (eventfd_t count = 0; !taken;) {
    if (eventfd_read(context->async_fd, &count) != 0) return -1;
    locked(__func__, context, [&](Nic& nic) { taken = nic.takeEvent(contextOf(context)); });
  }
  *event = *taken;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (subjectOf(*event) == nullptr) return;
  ibv_context* context =
      event->event_type == IBV_EVENT_CQ_ERR ? event->element.cq->context : event->element.qp->context;
  locked(__func__, context, [&](Nic& nic) { nic.acknowledge(*event); });
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return locked(__func__, context, [&](Nic&) {
    return &contextOf(context).domains.emplace_back(Domain{{context, 0}});
  });
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return locked(__func__, pd->context, [&](Nic& nic) { nic.deallocate(*static_cast<Domain*>(pd)); });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  Nic& nic = deviceOf(pd->context).nic;
  return guarded("ibv_reg_mr", nic.config(), [&] {
    Gpu* const gpu = nic.config().gpu ? Gpu::owning(address, length) : nullptr;
    if (gpu == nullptr && nic.config().checksPages) requirePinnable(address, length, access);
    const Nic::Lock lock = nic.lock();
    return &nic.adopt(nic.memory().add(*pd, {static_cast<std::byte*>(address), gpu}, length, iova, access));
  });
}

// The two older calls cannot carry optional flags, such as relaxed ordering.
ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova(pd, address, length, reinterpret_cast<uintptr_t>(address), access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  // Descriptor -1 is how programs ask whether DMA-BUF exists, so neither answer is worth a line on stderr.
  if (!deviceOf(pd->context).config.dmaBuf) return failWith(EOPNOTSUPP), nullptr;
  if (fd < 0) return failWith(EBADF), nullptr;
  return locked(__func__, pd->context,
                [&](Nic& nic) { return &nic.adopt(nic.memory().addDmaBuf(*pd, fd, offset, length, iova, access)); });
}

int mlx5dv_get_data_direct_sysfs_path(ibv_context* context, char* path, size_t size) {
  if (!deviceOf(context).config.dataDirect) return failWith(ENODEV);
  const std::string found = std::string("/devices/pcifffe:00/fffe:00:01.0/fffe:01:00.") + context->device->name[3];
  if (found.size() >= size) return failWith(ENOSPC);
  path[found.copy(path, size)] = '\0';
  return 0;
}

ibv_mr* mlx5dv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access, int way) {
  Device& device = deviceOf(pd->context);
  if (way != 0 && (way != 1 || !device.config.dataDirect)) return failWith(EOPNOTSUPP), nullptr;
  ibv_mr* const region = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
  const Nic::Lock held = device.nic.lock();
  device.counters.registrationsDataDirect += region != nullptr ? way : 0;
  return region;
}

int ibv_dereg_mr(ibv_mr* mr) {
  return locked(__func__, mr->context, [&](Nic& nic) { nic.deregister(*static_cast<Region*>(mr)); });
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cookie, ibv_comp_channel* channel, int vector) {
  return locked(__func__, context, [&](Nic& nic) {
    require(channel == nullptr && vector == 0, "completion channels are not simulated");
    return &nic.createCq(contextOf(context), entries, cookie);
  });
}

int ibv_destroy_cq(ibv_cq* cq) {
  return locked(__func__, cq->context,
                [&](Nic& nic, Nic::Lock& lock) { nic.destroy(*static_cast<CompletionQueue*>(cq), lock); });
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  if (!configOf(pd->context).srq) return failWith(EOPNOTSUPP), nullptr;
  return locked(__func__, pd->context, [&](Nic& nic) { return &nic.createSrq(*static_cast<Domain*>(pd), *init); });
}

int ibv_destroy_srq(ibv_srq* srq) {
  return locked(__func__, srq->context, [&](Nic& nic) { nic.destroy(*static_cast<SharedReceiveQueue*>(srq)); });
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  return locked(__func__, pd->context, [&](Nic& nic) { return &nic.createQp(*static_cast<Domain*>(pd), *init); });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return locked(__func__, qp->context, [&](Nic&) {
    auto& queuePair = *static_cast<QueuePair*>(qp);
    ++queuePair.device().counters.qpModifications;
    queuePair.modify(*attributes, mask);
  });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* init) {
  return locked(__func__, qp->context, [&](Nic&) { static_cast<QueuePair*>(qp)->query(*attributes, *init); });
}

int ibv_destroy_qp(ibv_qp* qp) {
  return locked(__func__, qp->context,
                [&](Nic& nic, Nic::Lock& lock) { nic.destroy(*static_cast<QueuePair*>(qp), lock); });
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  if (!configOf(qp->context).ece) return failWith(EOPNOTSUPP);
  return locked(__func__, qp->context, [&](Nic&) { *ece = static_cast<QueuePair*>(qp)->ece(); });
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  if (!configOf(qp->context).ece) return failWith(EOPNOTSUPP);
  return locked(__func__, qp->context, [&](Nic&) { static_cast<QueuePair*>(qp)->setEce(*ece); });
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return "success";
    case IBV_WC_LOC_LEN_ERR:
      return "local length error";
    case IBV_WC_LOC_PROT_ERR:
      return "local protection error";
    case IBV_WC_WR_FLUSH_ERR:
      return "work request flushed";
    case IBV_WC_REM_INV_REQ_ERR:
      return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case IBV_WC_REM_OP_ERR:
      return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR:
      return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return "RNR retry counter exceeded";
    default:
      return "a status that is not simulated";
  }
}

const char* ibv_event_type_str(ibv_event_type type) {
  if (type == IBV_EVENT_PORT_ERR) return "port error";
  if (type == IBV_EVENT_PORT_ACTIVE) return "port active";
  if (type == IBV_EVENT_GID_CHANGE) return "GID table change";
  if (type == IBV_EVENT_DEVICE_FATAL) return "local catastrophic error";
  if (type == IBV_EVENT_CQ_ERR) return "completion queue overrun";
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) return "last WQE reached";
  if (type == IBV_EVENT_QP_ACCESS_ERR) return "access violation by a peer";
  return type == IBV_EVENT_QP_REQ_ERR ? "invalid request from a peer" : "an event that is not simulated";
}

int simverbs_read_counters(int port, Counters* counters) {
  const std::optional<Counters> found = Process::instance().counters(port);
  if (!found) return ENODEV;
  *counters = *found;
  return 0;
}

int simverbs_inject_fault(const char* fabric, const char* host, const char* device, const char* action) {
  return guarded("fault", Config{}, [&] {
    const Order order(host, device, action);
    Board(*fabric != '\0' ? fabric : defaultFabric()).post(order);
  });
}

Network* simverbs_make_network(const NetworkOptions* options) {
  return guarded(__func__, Config{}, [&] { return new VirtualNetwork(*options); });
}

}  // extern "C"
