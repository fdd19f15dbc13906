#include "tcp/lanes.h"

#include <cstring>
#include <thread>

#include "base/error.h"
#include "lane/lifeline.h"
#include "tcp/express.h"
#include "tcp/lane.h"

namespace braid::tcp {
namespace {

using namespace std::chrono_literals;

// Counted from the last eager message, so closing many connections to a dead peer waits once.
constexpr auto kDrainTime = 1s;

template <typename Frame>
std::span<const std::byte> bytesOf(const Frame& frame) {
  return std::as_bytes(std::span(&frame, 1));
}

template <typename Frame>
bool peek(std::span<const std::byte> bytes, Frame& frame) {
  if (bytes.size() < sizeof frame) return false;
  std::memcpy(&frame, bytes.data(), sizeof frame);
  return true;
}

// What both directions share.
template <typename Interface, typename LaneType>
class Streams : public Interface {
 public:
  ~Streams() override { Streams::halt(); }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) final {
    if (range.onGpu) {
      throw Error(Fault::kUsage,
                  "it runs over TCP, which cannot reach GPU memory; give both hosts a working RDMA route, or set "
                  "BRAID_GPUDIRECT=off on this one");
    }
    return std::make_unique<Memory>();
  }

  void halt() final {
    nursery_->close();
    forEachLane([](uint32_t /*route*/, uint32_t /*place*/, LaneType& lane) { lane.halt(); });
    hangUp(express_.socket().descriptor());
  }

 protected:
  Streams(Socket express, size_t inboxBytes, NewSockets nursery, WorkerPool& pool)
      : express_(std::move(express), inboxBytes), nursery_(std::move(nursery)), pool_(pool) {}

  template <typename... Extra>
  void startLanes(RouteSockets routes, const Extra&... extra) {
    routes_.resize(routes.size());
    for (size_t route = 0; route < routes.size(); ++route) {
      for (Socket& socket : routes[route]) startLane(route, routes_[route].size(), std::move(socket), extra...);
    }
  }

  template <typename... Extra>
  void startLane(size_t route, size_t lane, Socket socket, const Extra&... extra) {
    (placeOf(route, lane) = std::make_unique<LaneType>(std::move(socket), extra...))->start(pool_);
  }

  std::unique_ptr<LaneType>& placeOf(size_t route, size_t lane) {
    if (lane >= routes_[route].size()) routes_[route].resize(lane + 1);
    return routes_[route][lane];
  }

  template <typename Visit>
  void forEachLane(Visit visit) {
    for (uint32_t route = 0; route < routes_.size(); ++route) {
      for (uint32_t lane = 0; lane < routes_[route].size(); ++lane) {
        if (routes_[route][lane]) visit(route, lane, *routes_[route][lane]);
      }
    }
  }

  Express express_;
  const NewSockets nursery_;
  WorkerPool& pool_;
  std::vector<std::vector<std::unique_ptr<LaneType>>> routes_;  // a place may be empty
};

class SendStreams final : public Streams<SendLanes, OutboundLane> {
 public:
  SendStreams(Socket express, RouteSockets routes, NewSockets nursery, WorkerPool& pool)
      : Streams(std::move(express), 2 * kMaxMessages * sizeof(ReportFrame), std::move(nursery), pool) {
    startLanes(std::move(routes));
  }

  void confirm() override { sendConfirmation(express_.socket().descriptor()); }

  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override {
    inFlight_ += chain.size();
    routes_[route][lane]->post(chain);
  }

  bool ask(uint32_t route, Credit credit) override {
    ungranted_ += credit;
    routes_[route].front()->ask(credit);
    return true;
  }

  bool sawLoss(uint32_t route) override {
    bool lost = false;
    for (const auto& lane : routes_[route]) lost |= lane && lane->sawLoss();
    return lost;
  }

  void reportCaution(uint32_t route, uint32_t level) override { routes_[route].front()->reportCaution(level); }

  bool sendEager(const EagerMessage& message) override {
    const auto length = static_cast<uint32_t>(message.payload.size());
    if (unplaced_.full() || unplacedBytes_ + length > kEagerWindowBytes) return false;
    express_.send(bytesOf(EagerFrame{message.tag, message.notBefore, length}), message.payload);
    if (express_.broken()) throw Error(Fault::kRemote, "the peer closed the connection; see its log for the cause");
    unplaced_.push(length);
    unplacedBytes_ += length;
    lastEager_ = std::chrono::steady_clock::now();
    return true;
  }

  void pollAdverts(Observer& observer) override {
    express_.flush();
    const auto bytes = express_.receive();
    size_t used = 0;
    for (ReportFrame frame{}; peek(bytes.subspan(used), frame); used += sizeof frame) {
      if (frame.kind == ReportFrame::kAdvert) {
        observer.onAdvert({.capacity = frame.value, .tag = frame.tag, .crowd = static_cast<Crowd>(frame.crowd)});
      } else if (frame.kind == ReportFrame::kEagerPlaced && frame.value - placed_ <= unplaced_.size()) {
        for (; placed_ != frame.value; ++placed_) unplacedBytes_ -= unplaced_.pop();
      } else {
        throw Error(Fault::kRemote, "the peer sent a malformed report");
      }
    }
    express_.consume(used);
  }

  void pollDeliveries(Observer& observer) override {
    nursery_->empty([&](auto& entry) {
      placeOf(entry.route, entry.lane).reset();
      if (entry.made) startLane(entry.route, entry.lane, std::move(*entry.made));
      observer.onLane(entry.route, entry.lane, entry.made.has_value());
    });
    if (inFlight_ == 0 && ungranted_ == 0) return;
    pool_.assist();
    forEachLane([&](uint32_t route, uint32_t place, OutboundLane& lane) {
      if (const uint32_t delivered = lane.takeDelivered(); delivered != 0) {
        inFlight_ -= delivered;
        observer.onDelivered(route, place, delivered);
      }
      if (const Credit credit = lane.takeGranted(); credit != 0) {
        ungranted_ -= credit;
        observer.onGrant(route, credit);
      }
    });
  }

  bool flushEager() override { return express_.flush(); }

  // A lane with slices in flight ends by itself, and its last acknowledgement may still be on the way.
  bool peerLeft() override { return inFlight_ == 0 && hasHungUp(express_.socket().descriptor()); }

  // A report that meets a closed socket resets it, and that discards what the kernel still holds.
  void drain() override {
    const Socket& socket = express_.socket();
    while (!unplaced_.empty() && (!express_.flush() || socket.unacknowledged() != 0) &&
           !hasHungUp(socket.descriptor()) && std::chrono::steady_clock::now() < lastEager_ + kDrainTime) {
      std::this_thread::sleep_for(200us);
    }
    express_.consume(express_.receive().size());
  }

 private:
  uint32_t inFlight_ = 0;
  uint64_t ungranted_ = 0;
  Ring<uint32_t, kEagerWindowMessages> unplaced_;  // the lengths of eager messages
  uint32_t unplacedBytes_ = 0;
  uint32_t placed_ = 0;
  std::chrono::steady_clock::time_point lastEager_;
};

class ReceiveStreams final : public Streams<ReceiveLanes, InboundLane> {
 public:
  ReceiveStreams(Socket express, RouteSockets routes, NewSockets nursery, WorkerPool& pool)
      : Streams(std::move(express), kEagerWindowBytes + kEagerWindowMessages * sizeof(EagerFrame), std::move(nursery),
                pool) {
    startLanes(std::move(routes), targets_);
  }
  ~ReceiveStreams() override { halt(); }  // before the targets go

  void open(Sequence buffer, const Advert& advert) override {
    targets_.open(buffer, advert);
    express_.append(bytesOf(ReportFrame{ReportFrame::kAdvert, advert.capacity, advert.tag, advert.crowd}));
  }

  void close(Sequence buffer) override { targets_.close(buffer); }

  bool publish(uint32_t eagerPlaced) override {
    if (std::exchange(reportedPlaced_, eagerPlaced) != eagerPlaced) {
      express_.append(bytesOf(ReportFrame{ReportFrame::kEagerPlaced, eagerPlaced, 0}));
    }
    return express_.flush();
  }

  Credit grant(uint32_t route, Credit credit) override { return routes_[route].front()->grant(credit); }

  void poll(Observer& observer) override {
    pollEager(observer);
    nursery_->empty([&](auto& entry) {
      if (const auto& replaced = placeOf(entry.route, entry.lane)) {
        replaced->halt();
        for (Arrival arrival; replaced->takeLeftover(arrival);) observer.onArrival(entry.route, arrival);
      }
      startLane(entry.route, entry.lane, std::move(*entry.made), targets_);
    });
    pool_.assist();
    forEachLane([&](uint32_t route, uint32_t /*place*/, InboundLane& lane) {
      for (Arrival arrival; lane.takeArrival(arrival);) observer.onArrival(route, arrival);
      if (const Credit credit = lane.takeAsked(); credit != 0) observer.onAsk(route, credit);
      if (const uint32_t level = lane.takeCaution(); level != 0) observer.onCaution(route, level);
    });
  }

  bool peerLeft() override { return hasHungUp(express_.socket().descriptor()); }

 private:
  void pollEager(Observer& observer) {
    const auto bytes = express_.receive();
    size_t used = 0;
    for (EagerFrame frame{}; peek(bytes.subspan(used), frame); used += sizeof frame + frame.length) {
      if (frame.length > kMaxEagerBytes) {
        throw Error(Fault::kRemote, "the peer sent an eager message of {} bytes", frame.length);
      }
      if (bytes.size() - used - sizeof frame < frame.length) break;
      observer.onEager({frame.tag, frame.notBefore, bytes.subspan(used + sizeof frame, frame.length)});
    }
    express_.consume(used);
  }

  Targets targets_;
  uint32_t reportedPlaced_ = 0;
};

}  // namespace

// Slices stay small enough for one large message to keep several workers busy.
LaneTraits traits(uint32_t eagerBytes) {
  return {.maxSliceBytes = 256 << 10, .sliceCost = 15us, .sharesQueue = true, .batch = 1, .eagerBytes = eagerBytes};
}

std::unique_ptr<SendLanes> makeSendLanes(Socket express, RouteSockets routes, NewSockets nursery, WorkerPool& pool) {
  return std::make_unique<SendStreams>(std::move(express), std::move(routes), std::move(nursery), pool);
}

std::unique_ptr<ReceiveLanes> makeReceiveLanes(Socket express, RouteSockets routes, NewSockets nursery,
                                               WorkerPool& pool) {
  return std::make_unique<ReceiveStreams>(std::move(express), std::move(routes), std::move(nursery), pool);
}

}  // namespace braid::tcp
