#include "virtual/adapter.h"

#include "queue_pair.h"
#include "virtual/topology.h"

namespace braid::sim {
namespace {

using Kind = Packet::Kind;

constexpr uint32_t kLeastQpNumber = 0x100;
constexpr uint32_t kQpNumberSpread = 1 << 16;

}  // namespace

VirtualFlow::VirtualFlow(Adapter& adapter, QueuePair& qp, uint32_t number)
    : adapter_(adapter), world_(adapter.world()), qp_(&qp), number_(number), pacer_(world_.options.dcqcn) {}

void VirtualFlow::connect(const Path& path, uint32_t peer, uint32_t flowLabel) {
  peer_ = peer;
  route_ = adapter_.topology().route(path, number_, peer, flowLabel);
}

uint32_t VirtualFlow::book(const Demand& demand) {
  alarm_ = kNever;
  booked_ = true;
  if (!waiting_) joinRound();
  return std::min(demand.remaining, demand.mtu * world_.options.train);
}

void VirtualFlow::joinRound() {
  waiting_ = true;
  adapter_.joinRound(*this);
}

void VirtualFlow::wakeAt(Time time) {
  booked_ = false;
  alarm_ = time;
  if (time != kNever) world_.calendar.at<&VirtualFlow::onAlarm>(time, *this);
}

void VirtualFlow::onAlarm() {
  if (alarm_ > world_.calendar.now()) return;
  alarm_ = kNever;
  qp_->wake();
}

// Nearly every timeout is put off by an answer, so the calendar has one check for many of them.
void VirtualFlow::timeOutAt(Time time) {
  timeout_ = time;
  if (time >= timeoutCheck_) return;
  timeoutCheck_ = time;
  world_.calendar.at<&VirtualFlow::checkTimeout>(time, *this);
}

void VirtualFlow::checkTimeout() {
  if (timeoutCheck_ > world_.calendar.now()) return;
  timeoutCheck_ = kNever;
  timeout_ > world_.calendar.now() ? timeOutAt(timeout_) : qp_->onTimeout();
}

bool VirtualFlow::takeTurn() {
  if (booked_ && pacer_.nextDeparture() > world_.calendar.now()) {
    world_.calendar.at<&VirtualFlow::joinRound>(pacer_.nextDeparture(), *this);
    return false;
  }
  waiting_ = false;
  if (!std::exchange(booked_, false)) return false;
  qp_->wake();
  return true;
}

Flow::Result VirtualFlow::send(const Packet& request) {
  if (std::exchange(attempt_, request.attempt) != request.attempt) firstLost_.reset();
  ++travelling_;
  Frame& frame = adapter_.newFrame(route_, request);
  frame.requester = this;
  frame.hollow = request.kind == Kind::kWrite && world_.isHollow(request.address);
  if (!frame.hollow && request.payloadBytes() != 0) {
    frame.payload.resize(request.length);
    qp_->fill(frame.payload.data());
  }
  pacer_.onSent(world_.calendar.now(), frame.wireBytes, adapter_.egress().bitsPerSecond());
  adapter_.egress().enqueue(frame);
  return Result::kSent;
}

void VirtualFlow::answer(const Packet& answer, Place data) {
  const bool toPeer = answer.toQp == peer_ && answer.kind != Kind::kIgnored;
  Frame& frame =
      adapter_.newFrame(toPeer ? route_ : adapter_.topology().route(answer.path, number_, answer.toQp, 0), answer);
  if (data) {
    frame.payload.resize(answer.length);
    data.read(frame.payload.data(), answer.length);
  }
  adapter_.egress().enqueue(frame);
}

void VirtualFlow::receive(const Frame& frame) {
  const Packet& packet = frame.packet;
  if (frame.marked) notifyOfCongestion(*frame.requester);
  // The responder's complaint about a packet that came after a gap stands for its NAK.
  if (packet.kind == Kind::kIgnored && firstLost_ && packet.attempt == attempt_) return reportLoss();
  qp_->receive(packet, frame.hollow ? nullptr : frame.payload.data());
}

// Notifications have a priority of their own, so they wait in no queue.
void VirtualFlow::notifyOfCongestion(VirtualFlow& requester) {
  const Time now = world_.calendar.now();
  if (now < nextNotification_) return;
  nextNotification_ = now + world_.options.dcqcn.notificationGap.count();
  const int links = route_.ports[1] != nullptr ? 4 : 2;
  world_.calendar.at<&VirtualFlow::onNotification>(now + links * world_.options.linkDelay.count(), requester);
}

void VirtualFlow::onNotification() {
  ++world_.statistics.rateCuts;
  pacer_.onNotification(world_.calendar.now());
}

void VirtualFlow::noteDrop(const Packet& request) {
  --travelling_;
  if (request.attempt != attempt_) return;
  const auto position = [](const Packet& packet) { return std::pair(packet.message, packet.offset); };
  if (!firstLost_ || position(request) < position(*firstLost_)) firstLost_ = request;
  if (std::exchange(lossTimerRuns_, true)) return;
  world_.calendar.at<&VirtualFlow::onLossTimer>(world_.calendar.now() + world_.options.lossTimeout.count(), *this);
}

// The queue pair ignores this until it has the answers to all earlier messages, and again once it has gone back.
void VirtualFlow::reportLoss() {
  if (firstLost_) qp_->receive(firstLost_->answer(Kind::kLost), nullptr);
}

void VirtualFlow::onLossTimer() {
  lossTimerRuns_ = firstLost_ && isOpen() && qp_->needsPeer();
  if (!lossTimerRuns_) return;
  if (travelling_ == 0) reportLoss();
  world_.calendar.at<&VirtualFlow::onLossTimer>(world_.calendar.now() + world_.options.lossTimeout.count(), *this);
}

Adapter::Adapter(World& world, Topology& topology)
    : world_(world),
      topology_(topology),
      egress_(world, nullptr, this),
      firstNumber_(kLeastQpNumber + world.random() % kQpNumberSpread) {}

Flow::Handle Adapter::openFlow(QueuePair& qp) {
  return Flow::Handle(&flows_.emplace_back(*this, qp, firstNumber_ + flows_.size()));
}

void Adapter::joinRound(VirtualFlow& flow) {
  round_.push(flow);
  egress_.wake();
}

void Adapter::takeTurn() {
  while (!round_.empty() && !round_.pop().takeTurn()) {
  }
}

Frame& Adapter::newFrame(const Route& route, const Packet& packet) {
  Frame& frame = world_.newFrame(route, packet.payloadBytes(), packet.mtu);
  frame.packet = packet;
  world_.statistics.bytesFromNics += frame.wireBytes;
  if (route.ports[1] != nullptr) world_.statistics.bytesOverSpines += frame.wireBytes;
  return frame;
}

void Adapter::setFaults(const Faults& faults) {
  faults_ = faults;
  egress_.setStalled(faults.paused);
  if (!held_.empty()) world_.calendar.at<&Adapter::releaseHeld>(world_.calendar.now(), *this);
}

void Adapter::receive(const Frame& frame) {
  faults_.delaysArrivals() || !held_.empty() ? held_.push_back(frame) : deliver(frame);
}

void Adapter::releaseHeld() {
  if (faults_.delaysArrivals()) return;
  for (const Frame& frame : std::exchange(held_, {})) deliver(frame);
}

void Adapter::deliver(const Frame& frame) {
  const Packet& packet = frame.packet;
  if (frame.requester != nullptr) frame.requester->noteArrival();
  if (faults_.dropsArrivals()) return;
  const uint32_t index = packet.toQp - firstNumber_;
  if (index < flows_.size() && flows_[index].isOpen()) return flows_[index].receive(frame);
  if (!packet.isRequest()) return;
  const Packet answer = packet.answer(Kind::kIgnored);
  egress_.enqueue(newFrame(topology_.route(answer.path, answer.fromQp, answer.toQp, 0), answer));
}

}  // namespace braid::sim
