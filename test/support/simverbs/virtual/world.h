// What every part of a virtual network shares: options, time, chance, statistics and frames.
#pragma once

#include "packet.h"
#include "virtual/calendar.h"

namespace braid::sim {

class Adapter;
class Port;
class VirtualFlow;

// The finaliser of SplitMix64.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// The switch ports that a frame leaves by, and where it ends.
struct Route {
  std::array<Port*, 4> ports{};  // up to the first null
  Adapter* destination = nullptr;
};

// A packet on its way.
struct Frame {
  // It has reached the far end of a link.
  void arrive();

  Frame* next = nullptr;     // in a queue
  Port* cameFrom = nullptr;  // the near end of that link
  Route route;
  uint8_t hops = 0;
  uint8_t packets = 1;
  bool marked = false;
  bool hollow = false;
  uint32_t wireBytes = 0;
  VirtualFlow* requester = nullptr;  // null for answers and background
  Packet packet{};
  std::vector<std::byte> payload;  // keeps its capacity for the frame's next use
};

// First in, first out, through the items' own `next`.
template <typename Item>
class Line {
 public:
  bool empty() const { return first_ == nullptr; }
  void push(Item& item) {
    item.next = nullptr;
    (empty() ? first_ : last_->next) = &item;
    last_ = &item;
  }
  Item& pop() { return *std::exchange(first_, first_->next); }

 private:
  Item* first_ = nullptr;
  Item* last_ = nullptr;
};

class World {
 public:
  explicit World(const NetworkOptions& wanted) : options(wanted), random_(scramble(wanted.seed)) {}

  uint64_t random() { return scramble(random_ += 0x9e3779b97f4a7c15); }
  // From 0 up to 1.
  double chance() { return static_cast<double>(random() >> 11) * 0x1p-53; }

  Frame& newFrame(const Route& route, uint32_t payloadBytes, uint32_t mtu) {
    Frame& frame = spare_ != nullptr ? *std::exchange(spare_, spare_->next) : frames_.emplace_back();
    frame.route = route;
    frame.hops = 0;
    frame.packets = payloadBytes <= mtu ? 1 : (payloadBytes + mtu - 1) / mtu;
    frame.marked = frame.hollow = false;
    frame.wireBytes = payloadBytes + frame.packets * options.headerBytes;
    frame.requester = nullptr;
    return frame;
  }
  void recycle(Frame& frame) { frame.next = std::exchange(spare_, &frame); }

  bool isHollow(uint64_t address) const { return address - reinterpret_cast<uintptr_t>(hollow.data()) < hollow.size(); }

  const NetworkOptions options;
  Calendar calendar;
  NetworkStatistics statistics;
  std::span<const std::byte> hollow;

 private:
  uint64_t random_;
  std::deque<Frame> frames_;
  Frame* spare_ = nullptr;
};

}  // namespace braid::sim
