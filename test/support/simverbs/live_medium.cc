#include "live_medium.h"

#include <sys/prctl.h>

#include <csignal>

namespace braid::sim {
namespace {

constexpr Time kPeerCheckInterval = 50 * kMillisecond;
constexpr int kWakesPerTurn = 8;
constexpr std::chrono::microseconds kPause{10};

std::vector<Address> portsOf(uint8_t host, const Config& config) {
  std::vector<Address> ports(config.ports.size());
  for (size_t i = 0; i < ports.size(); ++i) ports[i] = {host, static_cast<uint8_t>(i)};
  return ports;
}

}  // namespace

LiveMedium::LiveMedium(Config config, std::span<Counters, kMaxPorts> counters)
    : config_(std::move(config)),
      fabric_(config_),
      bell_(fabric_.board().bell(fabric_.seat())),
      wire_(config_, fabric_),
      nic_(config_, *this, portsOf(fabric_.host(), config_), counters, fabric_.seat()) {
  for (const Device& device : nic_.devices()) faults_[device.index].condition = device.condition;
  obeyOrders();
  thread_ = std::thread(&LiveMedium::run, this);
}

LiveMedium::~LiveMedium() {
  {
    const Nic::Lock held = nic_.lock();
    stopping_ = true;
  }
  bell_.ring();
  thread_.join();
}

Flow::Handle LiveMedium::openFlow(QueuePair& qp) {
  uint32_t number = 0;
  while (number == 0 || flows_.contains(number)) number = fabric_.seat() << 16 | ++lastQpIndex_;
  return Flow::Handle(&flows_.try_emplace(number, *this, qp, number).first->second);
}

// Wakes the thread if the agenda now starts earlier than it meant to wake.
void LiveMedium::ringDoorbell() {
  deadline_ = nextDeadline();
  if (deadline_ >= threadWakesAt_) return;
  threadWakesAt_ = deadline_;
  bell_.ring();
}

// A poller does any work that is due, since it may be spinning on the very core that the thread needs.
void LiveMedium::catchUp() {
  if (bell_.rings() == ringsSeen_ && (deadline_ == kNever || now() < deadline_)) return;
  const Nic::Lock held = nic_.tryLock();
  if (!held) return;
  work();
  ringDoorbell();
}

void LiveMedium::watchPeers() {
  if (nextPeerCheck_ == kNever) nextPeerCheck_ = now() + kPeerCheckInterval;
}

bool LiveMedium::peerIsPresent(Seat seat, uint64_t ticket) {
  const auto entry = presence_.try_emplace(ticket);
  if (entry.second) entry.first->second = fabric_.present(seat, ticket);
  return entry.first->second;
}

void LiveMedium::run() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  prctl(PR_SET_NAME, "simverbs");
  prctl(PR_SET_TIMERSLACK, 20 * kMicrosecond);

  Nic::Lock held = nic_.lock();
  while (!stopping_) {
    work();
    const uint32_t seen = ringsSeen_;
    const Time deadline = deadline_ = threadWakesAt_ = nextDeadline();
    held.unlock();
    // The mutex is unfair, so a busy thread pauses for callers. Yielding could cost it a whole time slice.
    const Time start = now();
    if (nic_.callersWait() && deadline <= start) std::this_thread::sleep_for(kPause);
    if (deadline > start) bell_.wait(seen, deadline);
    held.lock();
  }
}

// One bounded turn, so that callers get the lock soon.
void LiveMedium::work() {
  const uint32_t rings = bell_.rings();
  if (ringsSeen_.exchange(rings) != rings) {
    obeyOrders();
    wire_.flushAnswers();
    for (const uint32_t number : std::exchange(blocked_, {})) {
      if (LiveFlow* flow = findFlow(number)) flow->unblock();
    }
  }
  moreMail_ = wire_.receive([this](const Packet& packet, const std::byte* payload) { arrive(packet, payload); });

  for (int turn = 0; turn < kWakesPerTurn && !agenda_.empty() && agenda_.begin()->first <= now(); ++turn) {
    agenda_.begin()->second->wake();
  }
  while (!timeouts_.empty() && timeouts_.begin()->first <= now()) timeouts_.begin()->second->onTimeout();
  // A peer's last answers come before the news of its death.
  if (!moreMail_ && nextPeerCheck_ <= now()) checkPeers();
}

void LiveMedium::deliver(const Packet& packet, const std::byte* payload) {
  if (LiveFlow* flow = findFlow(packet.toQp)) {
    flow->qp().receive(packet, payload);
  } else if (packet.isRequest()) {
    wire_.answer(seatOf(packet.fromQp), packet.answer(Packet::Kind::kIgnored));
  }
}

void LiveMedium::checkPeers() {
  nextPeerCheck_ = kNever;
  presence_.clear();
  for (auto& entry : flows_) {
    if (entry.second.watchPeer()) watchPeers();
  }
}

Time LiveMedium::nextDeadline() const {
  if (moreMail_) return 0;
  const auto first = [](const Agenda& agenda) { return agenda.empty() ? kNever : agenda.begin()->first; };
  return std::min({nextPeerCheck_, first(agenda_), first(timeouts_)});
}

LiveMedium::LiveFlow* LiveMedium::findFlow(uint32_t number) {
  const auto entry = flows_.find(number);
  return entry == flows_.end() ? nullptr : &entry->second;
}

}  // namespace braid::sim
