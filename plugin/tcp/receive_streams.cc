#include "tcp/streams.h"

namespace braid::tcp {
namespace {

class ReceiveStreams final : public Streams<ReceiveLanes, InboundLane> {
 public:
  ReceiveStreams(FirstStreams first, NewSockets nursery, WorkerPool& pool)
      : Streams(kEagerWindowBytes + kEagerWindowMessages * sizeof(EagerFrame), std::move(nursery), pool) {
    if (first.express) book_ = std::make_unique<Book>();
    if (book_) start(std::move(first), book_->targets);
  }
  ~ReceiveStreams() override { halt(); }  // before the targets go

  void open(Sequence buffer, const Advert& advert) override {
    if (!book_) book_ = std::make_unique<Book>();
    book_->targets.open(buffer, advert);
    // As a last resort it hears only of the buffers that are open while it is in use.
    if (buffer != opened_) remembered_ = 0;
    remembered_ = std::min(remembered_ + 1, kMostRepeated);
    opened_ = buffer + 1;
    ReportFrame& frame = book_->adverts[buffer % book_->adverts.size()];
    frame = {ReportFrame::kAdvert, advert.crowd, buffer, advert.capacity, advert.tag};
    if (express_) express_->append(bytesOf(frame));
  }

  void close(Sequence buffer) override { book_->targets.close(buffer); }

  bool publish(uint32_t eagerPlaced) override {
    const bool news = std::exchange(placed_, eagerPlaced) != eagerPlaced;
    if (!express_) return true;
    if (news) reportPlaced();
    return express_->flush();
  }

  bool expectsEager() const override { return expectsEager_; }

  Credit grant(uint32_t route, Credit credit) override { return routes_[route].front()->grant(credit); }

  void poll(Observer& observer) override {
    if (express_) pollEager(observer);
    if (!expectsEager_) pool_.assist();  // otherwise the tick is soon enough
    forEachLane([&](uint32_t route, uint32_t place, InboundLane& lane) {
      for (Arrival arrival; lane.takeArrival(arrival);) observer.onArrival(route, place, arrival);
      if (const Credit credit = lane.takeAsked(); credit != 0) observer.onAsk(route, credit);
      if (const uint32_t level = lane.takeCaution(); level != 0) observer.onCaution(route, level);
    });
  }

  void adopt(Adopter& adopter, Observer& observer) override {
    for (auto& [place, socket] : nursery_->empty()) {
      if (!adopter.admits(place)) {
        socket.abort();
        continue;
      }
      if (!book_) book_ = std::make_unique<Book>();
      if (place.lane == kSidePlace) {
        replaceExpress(std::move(socket), place.route);
        repeatReports();
        expectsEager_ = false;
      } else {
        if (const auto& replaced = laneAt(place)) {
          replaced->halt();
          collectLeftovers(place, *replaced, observer);
        }
        startLane(place, std::move(socket), book_->targets);
      }
      adopter.onAdopted(place);
    }
  }

  void fence(uint32_t route, Observer& observer) override {
    expectsEager_ = false;
    const Route lanes = abort(route);
    for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
      if (lanes[lane]) collectLeftovers({route, lane}, *lanes[lane], observer);
    }
  }

 private:
  // The sender lacks at most the adverts of the open buffers, and of those that eager messages have filled.
  static constexpr uint32_t kMostRepeated = kMaxMessages + kEagerWindowMessages;

  // A last resort does without it until it is needed.
  struct Book {
    Targets targets;
    std::array<ReportFrame, std::bit_ceil(kMostRepeated)> adverts{};
  };

  static void collectLeftovers(const Place& place, InboundLane& lane, Observer& observer) {
    for (Arrival arrival; lane.takeLeftover(arrival);) observer.onArrival(place.route, place.lane, arrival);
  }

  void reportPlaced() { express_->append(bytesOf(ReportFrame{.kind = ReportFrame::kEagerPlaced, .number = placed_})); }

  void repeatReports() {
    for (Sequence buffer = opened_ - remembered_; buffer != opened_; ++buffer) {
      express_->append(bytesOf(book_->adverts[buffer % book_->adverts.size()]));
    }
    reportPlaced();
  }

  void pollEager(Observer& observer) {
    const auto bytes = express_->receive();
    size_t used = 0;
    for (EagerFrame frame{}; peek(bytes.subspan(used), frame); used += sizeof frame + frame.length) {
      if (frame.length > (frame.kind == EagerFrame::kSlicesFollow ? 0 : kMaxLargeEagerBytes)) {
        throw Error(Fault::kRemote, "the peer sent an eager message of {} bytes", frame.length);
      }
      expectsEager_ = frame.kind == EagerFrame::kMessageOfMany;
      if (frame.kind == EagerFrame::kSlicesFollow) continue;
      if (eagerReceived_ - frame.number > kEagerWindowMessages) {
        throw Error(Fault::kRemote, "the peer sent eager message {} in place of {}", frame.number, eagerReceived_);
      }
      if (bytes.size() - used - sizeof frame < frame.length) break;
      if (frame.number != eagerReceived_) continue;
      ++eagerReceived_;
      observer.onEager({frame.tag, frame.notBefore, bytes.subspan(used + sizeof frame, frame.length)});
    }
    express_->consume(used);
  }

  std::unique_ptr<Book> book_;
  Sequence opened_ = 0;
  uint32_t remembered_ = 0;  // of the adverts before that
  uint32_t eagerReceived_ = 0;
  uint32_t placed_ = 0;
  bool expectsEager_ = false;
};

}  // namespace

std::unique_ptr<ReceiveLanes> makeReceiveLanes(FirstStreams first, NewSockets nursery, WorkerPool& pool) {
  return std::make_unique<ReceiveStreams>(std::move(first), std::move(nursery), pool);
}

}  // namespace braid::tcp
