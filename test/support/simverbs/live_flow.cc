// When one queue pair's packets leave, in real time.
#include <algorithm>

#include "live_medium.h"

namespace braid::sim {
namespace {

// A packet takes about this long on its slower link: a balance between fine sharing and few wake-ups.
constexpr Time kPacketTime = 250 * kMicrosecond;
// The switch's buffer: a queue pair that waits for one of its two links may be this far ahead on the other.
constexpr Time kBuffering = 2 * kMillisecond;
// How late the NIC thread may be and still make up all that it missed.
constexpr Time kCatchUp = 200 * kMillisecond;
// Hardware interleaves by the MTU, so a message this small doesn't wait for the others' long packets.
constexpr uint32_t kOvertakingBytes = 512;

uint32_t packetBytes(uint64_t bitsPerSecond, uint32_t mtu) {
  if (bitsPerSecond == 0) return kMaxPacketBytes;
  return std::clamp<uint64_t>(bitsPerSecond / 8 * kPacketTime / kSecond / mtu * mtu, mtu, kMaxPacketBytes);
}

}  // namespace

void LiveMedium::LiveFlow::connect(const Path& path, uint32_t peer, uint32_t /*flowLabel*/) {
  path_ = path;
  peer_ = peer;
  due_ = 0;
  peerTicket_ = 0;
}

bool LiveMedium::LiveFlow::peerIsReachable() const {
  return isLoopback() || medium_.fabric_.reaches(path_, seatOf(peer_));
}

uint32_t LiveMedium::LiveFlow::book(const Demand& demand) {
  Fabric& fabric = medium_.fabric_;
  const uint64_t rate = isLoopback() ? 0 : fabric.bitsPerSecond(path_);
  const uint32_t length = std::min(demand.remaining, packetBytes(rate, demand.mtu));
  if (rate == 0) {
    wakeAt(std::max({due_, demand.ready, sim::now()}));
  } else {
    const Time ready = std::max({demand.ready, due_ - kBuffering, sim::now() - kCatchUp});
    Time carried = fabric.book(demand.isRead ? path_.reversed() : path_, length, ready);
    if (demand.total <= kOvertakingBytes) carried = std::max(ready, carried - kBuffering);
    wakeAt(std::max(due_, carried));
  }
  return length;
}

void LiveMedium::LiveFlow::wakeAt(Time time) {
  blocked_ = false;
  if (appointment_) medium_.agenda_.erase(*appointment_);
  appointment_.reset();
  if (time == kNever) return;
  appointment_ = medium_.agenda_.emplace(time, &qp_);
  due_ = time;
}

void LiveMedium::LiveFlow::timeOutAt(Time time) {
  if (timeout_) medium_.timeouts_.erase(*timeout_);
  timeout_.reset();
  if (time != kNever) timeout_ = medium_.timeouts_.emplace(time, &qp_);
}

Flow::Result LiveMedium::LiveFlow::send(const Packet& request) {
  peerTicket_ = medium_.fabric_.member(seatOf(peer_)).ticket;
  medium_.watchPeers();
  paused_ = medium_.faults_[path_.local.port].paused;
  const Wire::Fill fill = [this](std::byte* payload) { qp_.fill(payload); };
  const Result result = paused_ ? Result::kFull : medium_.wire_.send(seatOf(peer_), medium_.departing(request), fill);
  if (result == Result::kFull) {
    wakeAt(kNever);
    blocked_ = true;
    medium_.blocked_.push_back(number_);
  }
  return result;
}

void LiveMedium::LiveFlow::answer(const Packet& answer, Place data) {
  medium_.wire_.answer(seatOf(answer.toQp), medium_.departing(answer),
                       [&](std::byte* payload) { data.read(payload, answer.length); });
}

void LiveMedium::LiveFlow::unblock() {
  // The link time that a pause took is not made up.
  if (blocked_) wakeAt(paused_ ? sim::now() : due_);
}

bool LiveMedium::LiveFlow::watchPeer() {
  if (!qp_.needsPeer()) return false;
  if (peerTicket_ == 0 || medium_.peerIsPresent(seatOf(peer_), peerTicket_)) return true;
  qp_.giveUp();
  return false;
}

void LiveMedium::LiveFlow::close() {
  wakeAt(kNever);
  medium_.flows_.erase(uint32_t{number_});
}

}  // namespace braid::sim
