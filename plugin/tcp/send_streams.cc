#include "tcp/eager_window.h"
#include "tcp/streams.h"

namespace braid::tcp {
namespace {

// The smallest default receive window holds this much, so it reaches the peer's kernel even if nobody reads there.
constexpr uint32_t kSurelyTakenBytes = 60 << 10;

// Ending a forecast costs a round trip, which traffic of mixed sizes should not keep paying.
constexpr uint32_t kStreakForForecast = 4;

class SendStreams final : public Streams<SendLanes, OutboundLane> {
 public:
  SendStreams(FirstStreams first, NewSockets nursery, WorkerPool& pool)
      : Streams(2 * kMaxMessages * sizeof(ReportFrame), std::move(nursery), pool) {
    start(std::move(first));
  }

  void confirm() override { sendConfirmation(express_->socket().descriptor()); }

  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override {
    callForAdverts();
    routes_[route][lane]->post(chain, /*alone=*/awaitedRoutes_ == 0);
    await(route, static_cast<int64_t>(chain.size()));
  }

  bool ask(uint32_t route, Credit credit) override {
    callForAdverts();
    await(route, credit);
    routes_[route].front()->ask(credit);
    return true;
  }

  bool sawLoss(uint32_t route) override {
    bool lost = false;
    for (const auto& lane : routes_[route]) lost |= lane && lane->sawLoss();
    return lost;
  }

  void reportCaution(uint32_t route, uint32_t level) override { routes_[route].front()->reportCaution(level); }

  // A slice's advert and acknowledgement are dearer than an eager message's two copies. Slices still win where there
  // are routes to weigh, and once the wire falls behind.
  bool favoursEager() override { return hasOneRoute() && awaitedRoutes_ == 0 && eagerIsSafe(); }

  void callForAdverts() override {
    if (std::exchange(streak_, 0) != kStreakForForecast || !express_) return;
    express_->send(bytesOf(EagerFrame{.kind = EagerFrame::kSlicesFollow}), {});
  }

  bool sendEager(const EagerMessage& message) override {
    if (!express_ || !eager_.hasRoomFor(message)) return false;
    if (awaitedRoutes_ == 0 && streak_ < kStreakForForecast) ++streak_;
    EagerFrame frame = eager_.frameFor(message);
    if (streak_ == kStreakForForecast) frame.kind = EagerFrame::kMessageOfMany;
    express_->send(bytesOf(frame), message.payload);
    if (express_->broken()) return false;
    eager_.keep(message);
    safe_ = safe_ && eager_.bytes() <= kSurelyTakenBytes;
    return true;
  }

  // What has left was within the peer's window.
  bool eagerIsSafe() override {
    safe_ = safe_ || (express_ && express_->flush() && !express_->broken() && express_->socket().unsent() == 0);
    return safe_;
  }

  bool flushEager() override { return express_ && !express_->broken() ? express_->flush() : eager_.empty(); }

  bool hasHandedOver() override { return eager_.empty() || (flushEager() && express_->socket().unacknowledged() == 0); }

  void pollAdverts(Sequence /*next*/, Observer& observer) override {
    if (!express_) return;
    express_->flush();
    const auto bytes = express_->receive();
    size_t used = 0;
    for (ReportFrame frame{}; peek(bytes.subspan(used), frame); used += sizeof frame) {
      if (frame.kind == ReportFrame::kAdvert) {
        observer.onAdvert(frame.number, {.capacity = frame.capacity, .tag = frame.tag, .crowd = frame.crowd});
      } else if (frame.kind == ReportFrame::kEagerPlaced) {
        eager_.onPlaced(frame.number);
      } else {
        throw Error(Fault::kRemote, "the peer sent a malformed report");
      }
    }
    express_->consume(used);
  }

  void pollDeliveries(Observer& observer) override {
    if (awaitedRoutes_ == 0) return;
    pool_.assist();
    forEachLane([&](uint32_t route, uint32_t place, OutboundLane& lane) { collect(route, place, lane, observer); });
  }

  void adopt(Adopter& adopter, Observer& /*observer*/) override {
    for (auto& [place, socket] : nursery_->empty()) {
      if (!adopter.admits(place)) {
        socket.abort();
        continue;
      }
      if (place.lane == kSidePlace) {
        replaceExpress(std::move(socket), place.route);
        streak_ = 0;
        eager_.forEachPart([&](std::span<const std::byte> part) { express_->append(part); });
        express_->flush();
      } else {
        startLane(place, std::move(socket));
      }
      adopter.onAdopted(place);
    }
  }

  void fence(uint32_t route, Observer& observer) override {
    eagerIsSafe();  // while the stream can still tell: a peer that has had all may be leaving
    const Route lanes = abort(route);
    for (uint32_t place = 0; place < lanes.size(); ++place) {
      if (lanes[place]) collect(route, place, *lanes[place], observer);
    }
    await(route, -awaited_[route]);
  }

 private:
  void collect(uint32_t route, uint32_t place, OutboundLane& lane, Observer& observer) {
    if (const uint32_t delivered = lane.takeDelivered(); delivered != 0) {
      await(route, -int64_t{delivered});
      observer.onDelivered(route, place, delivered);
    }
    if (const Credit credit = lane.takeGranted(); credit != 0) {
      await(route, -int64_t{credit});
      observer.onGrant(route, credit);
    }
  }

  void await(uint32_t route, int64_t more) {
    awaited_[route] += more;
    awaitedRoutes_ = awaited_[route] != 0 ? awaitedRoutes_ | bit(route) : awaitedRoutes_ & ~bit(route);
  }

  RouteMask awaitedRoutes_ = 0;
  std::array<int64_t, kMaxRoutes> awaited_{};  // slices in flight, and credit asked for
  EagerWindow eager_;
  bool safe_ = true;
  uint32_t streak_ = 0;  // of eager messages
};

}  // namespace

// Slices stay small enough for one large message to keep several workers busy.
LaneTraits traits(uint32_t eagerBytes) {
  return {.maxSliceBytes = 256 << 10,
          .sliceCost = std::chrono::microseconds(15),
          .sharesQueue = true,
          .streams = true,
          .batch = 1,
          .eagerBytes = eagerBytes};
}

std::unique_ptr<SendLanes> makeSendLanes(FirstStreams first, NewSockets nursery, WorkerPool& pool) {
  return std::make_unique<SendStreams>(std::move(first), std::move(nursery), pool);
}

}  // namespace braid::tcp
