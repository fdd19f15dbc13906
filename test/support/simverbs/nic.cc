#include "nic.h"

#include <map>

namespace braid::sim {
namespace {

Device makeDevice(Nic& nic, uint8_t host, uint8_t index, Counters& counters) {
  const Config& config = nic.config();
  Device device{{}, nic, host, index, config.ports[index], {config, host, index}, counters};
  device.condition.gids.move(config.gidOffset);
  device.node_type = IBV_NODE_CA;
  device.transport_type = IBV_TRANSPORT_IB;
  deviceName(index).copy(device.name, sizeof device.name - 1);
  ("uverbs-" + deviceName(index)).copy(device.dev_name, sizeof device.dev_name - 1);
  ("/sys/class/infiniband/" + deviceName(index)).copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  return device;
}

void uncount(const CompletionQueue& cq) {
  Counters& counters = deviceOf(cq.context).counters;
  --counters.cqsLive;
  counters.pinnedBytes -= queueBytes(cq.cqe, kCompletionBytes);
}

}  // namespace

Nic::Nic(const Config& config, Medium& medium, std::span<const Address> ports, std::span<Counters> counters,
         uint8_t keySalt)
    : config_(config), medium_(medium), memory_(config_, keySalt), random_(config_.seed) {
  for (size_t i = 0; i < ports.size(); ++i) {
    devices_.push_back(makeDevice(*this, ports[i].host, ports[i].port, counters[i]));
  }
}

Nic::Lock Nic::lock() {
  ++callersWaiting_;
  Lock held(mutex_);
  --callersWaiting_;
  return held;
}

Context& Nic::open(Device& device) { return contexts_.emplace_back(device); }

// As in the kernel, closing a device takes down whatever was left on it.
void Nic::close(Context& context) {
  if (!context.domains.empty() || !context.cqs.empty()) config_.explain("a device was closed with objects still on it");
  std::erase_if(qps_, [&context](const auto& entry) { return entry.second->context == &context; });
  for (Region* region : memory_.regionsOf(context)) deregister(*region);
  while (!context.srqs.empty()) destroy(context.srqs.front());
  for (const CompletionQueue& cq : context.cqs) uncount(cq);
  contexts_.remove_if([&context](const Context& other) { return &other == &context; });
}

void Nic::deallocate(Domain& domain) {
  require(domain.users == 0, "the domain still has regions or queues", EBUSY);
  contextOf(domain.context).domains.remove_if([&domain](const Domain& other) { return &other == &domain; });
}

Region& Nic::adopt(Region& region) {
  Counters& counters = deviceOf(region.context).counters;
  ++static_cast<Domain*>(region.pd)->users;
  counters.pinnedBytes += region.lockedBytes;
  ++counters.registrationsLive;
  ++counters.registrationsTotal;
  counters.registrationsRelaxed += (region.access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  counters.registrationsDmaBuf += region.dmaBuf.as<void>() != nullptr;
  return region;
}

void Nic::deregister(Region& region) {
  --static_cast<Domain*>(region.pd)->users;
  Counters& counters = deviceOf(region.context).counters;
  counters.pinnedBytes -= region.lockedBytes;
  --counters.registrationsLive;
  memory_.remove(region);
}

CompletionQueue& Nic::createCq(Context& context, int entries, void* cookie) {
  Counters& counters = deviceOf(&context).counters;
  require(entries > 0 && entries <= config_.maxCqe, "the size must be from 1 to SIMVERBS_MAX_CQE");
  require(counters.cqsLive < static_cast<uint64_t>(config_.maxCq), "SIMVERBS_MAX_CQ is reached", ENOMEM);
  ++counters.cqsLive;
  counters.pinnedBytes += queueBytes(entries, kCompletionBytes);
  return context.cqs.emplace_back(ibv_cq{&context, nullptr, cookie, 0, entries});
}

void Nic::destroy(CompletionQueue& cq, Lock& lock) {
  require(cq.users == 0, "a queue pair still uses the completion queue", EBUSY);
  Context& context = contextOf(cq.context);
  settleEvents(context, static_cast<ibv_cq*>(&cq), lock);
  uncount(cq);
  context.cqs.remove_if([&cq](const CompletionQueue& other) { return &other == &cq; });
}

SharedReceiveQueue& Nic::createSrq(Domain& domain, const ibv_srq_init_attr& init) {
  const ibv_srq_attr& wanted = init.attr;
  Context& context = contextOf(domain.context);
  require(wanted.max_wr != 0 && wanted.max_wr <= kMaxQueueDepth, "max_wr must be from 1 to max_srq_wr");
  require(wanted.max_sge <= kMaxSge, "max_sge exceeds max_srq_sge");
  require(context.srqs.size() < kMaxSrqs, "max_srq is reached", ENOMEM);
  ++domain.users;
  deviceOf(&context).counters.pinnedBytes += queueBytes(wanted.max_wr, kReceiveRequestBytes);
  return context.srqs.emplace_back(
      SharedReceiveQueue{{&context, init.srq_context, &domain}, {wanted.max_wr, wanted.max_sge}});
}

void Nic::destroy(SharedReceiveQueue& srq) {
  require(srq.users == 0, "a queue pair still uses the shared receive queue", EBUSY);
  --static_cast<Domain*>(srq.pd)->users;
  deviceOf(srq.context).counters.pinnedBytes -= queueBytes(srq.receives.depth, kReceiveRequestBytes);
  contextOf(srq.context).srqs.remove_if([&srq](const SharedReceiveQueue& other) { return &other == &srq; });
}

QueuePair& Nic::createQp(Domain& domain, const ibv_qp_init_attr& init) {
  deviceOf(domain.context).requireAlive();
  const uint64_t live = deviceOf(domain.context).counters.qpsLive;
  require(live < static_cast<uint64_t>(config_.maxQp) && qps_.size() <= UINT16_MAX, "SIMVERBS_MAX_QP is reached",
          ENOMEM);
  auto qp = std::make_unique<QueuePair>(domain, init);
  return *qps_.try_emplace(qp.get(), std::move(qp)).first->second;
}

void Nic::destroy(QueuePair& qp, Lock& lock) {
  qp.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
  settleEvents(contextOf(qp.context), static_cast<ibv_qp*>(&qp), lock);
  qps_.erase(&qp);
}

// An object must outlive the events that the application has taken for it.
void Nic::settleEvents(Context& context, const void* object, Lock& lock) {
  context.dropEventsOf(object);
  acknowledged_.wait(lock, [&] { return !unacknowledged_.contains(object); });
}

std::optional<ibv_async_event> Nic::takeEvent(Context& context) {
  const std::optional<ibv_async_event> event = context.takeEvent();
  if (event && subjectOf(*event) != nullptr) unacknowledged_.insert(subjectOf(*event));
  return event;
}

void Nic::acknowledge(const ibv_async_event& event) {
  unacknowledged_.extract(subjectOf(event));
  acknowledged_.notify_all();
}

int Nic::poll(CompletionQueue& cq, int count, ibv_wc* completions) {
  if (!cq.hasNews()) medium_.catchUp();
  if (!cq.hasNews()) return 0;
  const Lock held = lock();
  return cq.take(count, completions);
}

void Nic::update(Device& device, const Condition& condition) {
  Condition& known = device.condition;
  if (known.failed) return;
  if (known.down != condition.down) announce(device, condition.down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
  const bool moved = known.gids != condition.gids && device.config.link != Link::kInfiniBand;
  known = condition;
  if (moved) announce(device, IBV_EVENT_GID_CHANGE);
  if (known.failed) announce(device, IBV_EVENT_DEVICE_FATAL);
  if (!moved && !known.failed) return;

  device.addresses.setLayout(known.gids);
  // By number, since the map's order differs from run to run.
  std::map<uint32_t, QueuePair*> affected;
  for (const auto& entry : qps_) {
    if (entry.second->context->device == &device) affected.emplace(entry.second->qp_num, entry.second.get());
  }
  for (const auto& entry : affected) entry.second->onDeviceChange();
}

void Nic::announce(const Device& device, ibv_event_type type) {
  for (Context& context : contexts_) {
    if (context.device == &device) context.raise({{.port_num = type != IBV_EVENT_DEVICE_FATAL}, type});
  }
}

Time Nic::reorderDelay() {
  random_ = random_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator; its high bits are good
  return static_cast<Time>(random_ >> 32) % (config_.reorder + 1);
}

}  // namespace braid::sim
