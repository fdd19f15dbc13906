#include "virtual/port.h"

#include <cmath>

#include "virtual/adapter.h"

namespace braid::sim {
namespace {

constexpr int64_t kPicosecondsPerNanosecond = 1000;
// XON is this far below XOFF.
constexpr uint32_t kResumeGapPackets = 2;

}  // namespace

void Frame::arrive() {
  World& world = cameFrom->world_;
  const Adapter* const sender = cameFrom->adapter_;
  if (sender != nullptr && sender->faults().dropsDepartures()) {
    if (requester != nullptr) requester->noteArrival();
    return world.recycle(*this);
  }
  if (Port* const port = route.ports[hops++]) return port->enqueue(*this);
  if (route.destination != nullptr) route.destination->receive(*this);
  world.recycle(*this);
}

Port::Port(World& world, Switch* owner, Adapter* adapter) : world_(world), owner_(owner), adapter_(adapter) {
  setRate(world.options.bitsPerSecond);
}

void Port::setRate(double bitsPerSecond) {
  require(bitsPerSecond >= 1e3, "a link needs a rate of at least 1 kbit/s");
  bitsPerSecond_ = bitsPerSecond;
  picosecondsPerByte_ = 8e12 / bitsPerSecond;
}

void Port::enqueue(Frame& frame) {
  if (owner_ != nullptr && !admit(frame)) {
    world_.statistics.drops += frame.packets;
    if (frame.requester != nullptr) frame.requester->noteDrop(frame.packet);
    return world_.recycle(frame);
  }
  queue_.push(frame);
  queuedBytes_ += frame.wireBytes;
  peakBytes_ = std::max(peakBytes_, queuedBytes_);
  const bool idle = !awake_ && freeAtPicoseconds_ / kPicosecondsPerNanosecond <= world_.calendar.now();
  idle ? serve() : wake();
}

void Port::wake() {
  if (isStopped() || std::exchange(awake_, true)) return;
  world_.calendar.at<&Port::serve>(freeAtPicoseconds_ / kPicosecondsPerNanosecond, *this);
}

void Port::setStalled(bool stalled) {
  if (std::exchange(stalled_, stalled)) wake();
}

void Port::resume() {
  paused_ = false;
  wake();
}

void Port::serve() {
  awake_ = true;
  if (!isStopped() && queue_.empty() && adapter_ != nullptr) adapter_->takeTurn();
  if (!isStopped() && !queue_.empty()) transmit(queue_.pop());
  awake_ = false;
  if (!queue_.empty() || (adapter_ != nullptr && adapter_->hasWork())) wake();
}

void Port::transmit(Frame& frame) {
  queuedBytes_ -= frame.wireBytes;
  bytesCarried_ += frame.wireBytes;
  if (owner_ != nullptr) {
    release(frame);
    mark(frame);
  }
  frame.cameFrom = this;
  freeAtPicoseconds_ = std::max(freeAtPicoseconds_, world_.calendar.now() * kPicosecondsPerNanosecond) +
                       static_cast<int64_t>(frame.wireBytes * picosecondsPerByte_);
  const Time arrival = freeAtPicoseconds_ / kPicosecondsPerNanosecond + world_.options.linkDelay.count();
  world_.calendar.at<&Frame::arrive>(arrival, frame);
}

// Without pauses, a queue may be as long as what is left of the buffer. Answers are never dropped.
bool Port::admit(Frame& frame) {
  const NetworkOptions& options = world_.options;
  const bool isAnswer = frame.requester == nullptr && frame.route.destination != nullptr;
  if (!options.pfc && !isAnswer && std::cmp_greater(queuedBytes_ + frame.wireBytes, owner_->freeBytes)) return false;

  Port& upstream = *frame.cameFrom;
  owner_->freeBytes -= frame.wireBytes;
  upstream.heldDownstream_ += frame.wireBytes;
  if (options.pfc && !upstream.pauseSent_ && static_cast<double>(upstream.heldDownstream_) > pauseThreshold()) {
    upstream.pauseSent_ = true;
    ++world_.statistics.pauses;
    world_.calendar.at<&Port::pause>(world_.calendar.now() + options.linkDelay.count(), upstream);
  }
  return true;
}

void Port::release(Frame& frame) {
  Port& upstream = *frame.cameFrom;
  owner_->freeBytes += frame.wireBytes;
  const uint64_t held = upstream.heldDownstream_ -= frame.wireBytes;
  if (!upstream.pauseSent_) return;
  if (held != 0 && static_cast<double>(held + kResumeGapPackets * world_.options.mtu) > pauseThreshold()) return;
  upstream.pauseSent_ = false;
  world_.calendar.at<&Port::resume>(world_.calendar.now() + world_.options.linkDelay.count(), upstream);
}

// RED, on the queue that the frame leaves behind. A train is marked if any of its packets would be.
void Port::mark(Frame& frame) {
  const RateControl& dcqcn = world_.options.dcqcn;
  if (queuedBytes_ <= dcqcn.markFromBytes || !dcqcn.enabled || frame.requester == nullptr || frame.marked) return;
  if (queuedBytes_ < dcqcn.markAllBytes) {
    const double each = dcqcn.markProbability * static_cast<double>(queuedBytes_ - dcqcn.markFromBytes) /
                        static_cast<double>(dcqcn.markAllBytes - dcqcn.markFromBytes);
    if (world_.chance() >= (frame.packets == 1 ? each : 1 - std::pow(1 - each, frame.packets))) return;
  }
  frame.marked = true;
  ++world_.statistics.marks;
}

}  // namespace braid::sim
