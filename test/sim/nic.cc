#include "nic.h"

#include <sys/prctl.h>

#include <csignal>

namespace braid::sim {
namespace {

constexpr Time kPeerCheckInterval = 50 * kMillisecond;
constexpr int kWakesPerTurn = 8;
constexpr std::chrono::microseconds kPause{10};

Device makeDevice(Nic& nic, uint8_t host, uint8_t index, Counters& counters) {
  const Config& config = nic.config();
  Device device{{}, nic, index, config.ports[index], {config, host, index}, counters};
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

Nic::Nic(Config config, std::span<Counters, kMaxPorts> counters)
    : config_(std::move(config)),
      fabric_(config_),
      bell_(fabric_.member(fabric_.seat()).bell),
      wire_(config_, fabric_),
      memory_(config_, fabric_.seat()),
      random_(config_.seed) {
  for (size_t i = 0; i < config_.ports.size(); ++i)
    devices_.push_back(makeDevice(*this, fabric_.host(), i, counters[i]));
  thread_ = std::thread(&Nic::run, this);
}

Nic::~Nic() {
  {
    const Lock held = lock();
    stopping_ = true;
  }
  bell_.ring();
  thread_.join();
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
  std::erase_if(qps_, [&context](const auto& entry) { return entry.second.context == &context; });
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
  const uint64_t live = deviceOf(domain.context).counters.qpsLive;
  require(live < static_cast<uint64_t>(config_.maxQp) && qps_.size() <= UINT16_MAX, "SIMVERBS_MAX_QP is reached",
          ENOMEM);
  uint32_t number = 0;
  while (number == 0 || qps_.contains(number)) number = fabric_.seat() << 16 | ++lastQpIndex_;
  return qps_.try_emplace(number, domain, init, number).first->second;
}

void Nic::destroy(QueuePair& qp, Lock& lock) {
  qp.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
  settleEvents(contextOf(qp.context), static_cast<ibv_qp*>(&qp), lock);
  qps_.erase(uint32_t{qp.qp_num});
}

// An object must outlive the events that the application has taken for it.
void Nic::settleEvents(Context& context, const void* object, Lock& lock) {
  context.dropEventsOf(object);
  acknowledged_.wait(lock, [&] { return !unacknowledged_.contains(object); });
}

std::optional<ibv_async_event> Nic::takeEvent(Context& context) {
  const std::optional<ibv_async_event> event = context.takeEvent();
  if (event) unacknowledged_.insert(subjectOf(*event));
  return event;
}

void Nic::acknowledge(const ibv_async_event& event) {
  unacknowledged_.extract(subjectOf(event));
  acknowledged_.notify_all();
}

// A poller does any work that is due, since it may be spinning on the very core that the thread needs.
int Nic::poll(CompletionQueue& cq, int count, ibv_wc* completions) {
  if (cq.hasNews()) {
    const Lock held = lock();
    return cq.take(count, completions);
  }
  if (bell_.rings() == ringsSeen_ && (deadline_ == kNever || now() < deadline_)) return 0;
  const Lock held(mutex_, std::try_to_lock);
  if (!held) return 0;
  work();
  rearm();
  return cq.take(count, completions);
}

void Nic::rearm() {
  deadline_ = nextDeadline();
  if (deadline_ >= threadWakesAt_) return;
  threadWakesAt_ = deadline_;
  bell_.ring();
}

Time Nic::reorderDelay() {
  random_ = random_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator; its high bits are good
  return static_cast<Time>(random_ >> 32) % (config_.reorder + 1);
}

void Nic::watchPeers() {
  if (nextPeerCheck_ == kNever) nextPeerCheck_ = now() + kPeerCheckInterval;
}

bool Nic::peerIsPresent(Seat seat, uint64_t ticket) {
  const auto entry = presence_.try_emplace(ticket);
  if (entry.second) entry.first->second = fabric_.present(seat, ticket);
  return entry.first->second;
}

void Nic::run() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  prctl(PR_SET_NAME, "simverbs");
  prctl(PR_SET_TIMERSLACK, 20 * kMicrosecond);

  Lock held(mutex_);
  while (!stopping_) {
    work();
    const uint32_t seen = ringsSeen_;
    const Time deadline = deadline_ = threadWakesAt_ = nextDeadline();
    held.unlock();
    // The mutex is unfair, so a busy thread pauses for callers. Yielding could cost it a whole time slice.
    const Time start = now();
    if (callersWaiting_ != 0 && deadline <= start) std::this_thread::sleep_for(kPause);
    if (deadline > start) bell_.wait(seen, deadline);
    held.lock();
  }
}

// One bounded turn, so that callers get the lock soon.
void Nic::work() {
  const uint32_t rings = bell_.rings();
  if (ringsSeen_.exchange(rings) != rings) {
    wire_.flushAnswers();
    for (const uint32_t number : std::exchange(blocked_, {})) {
      if (QueuePair* qp = findQp(number)) qp->unblock();
    }
  }
  moreMail_ = wire_.receive([this](const Packet& packet, const std::byte* payload) { deliver(packet, payload); });

  for (int turn = 0; turn < kWakesPerTurn && !agenda_.empty() && agenda_.begin()->first <= now(); ++turn) {
    agenda_.begin()->second->wake();
  }
  // A peer's last answers come before the news of its death.
  if (!moreMail_ && nextPeerCheck_ <= now()) checkPeers();
}

void Nic::deliver(const Packet& packet, const std::byte* payload) {
  if (QueuePair* qp = findQp(packet.toQp)) {
    packet.isRequest() ? qp->onRequest(packet, payload) : qp->onAnswer(packet, payload);
  } else if (packet.isRequest()) {
    wire_.answer(seatOf(packet.fromQp), packet.answer(Packet::Kind::kIgnored));
  }
}

void Nic::checkPeers() {
  nextPeerCheck_ = kNever;
  presence_.clear();
  for (auto& entry : qps_) {
    if (entry.second.watchPeer()) watchPeers();
  }
}

Time Nic::nextDeadline() const {
  if (moreMail_) return 0;
  return std::min(nextPeerCheck_, agenda_.empty() ? kNever : agenda_.begin()->first);
}

QueuePair* Nic::findQp(uint32_t number) {
  const auto entry = qps_.find(number);
  return entry == qps_.end() ? nullptr : &entry->second;
}

}  // namespace braid::sim
