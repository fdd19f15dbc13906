#include "frames.h"

#include <deque>
#include <list>

#include "lone_engine.h"
#include "net/receiver.h"
#include "net/sender.h"

namespace braid::fuzz {
namespace {

struct ScriptedClock final : Clock {
  Time now() const override { return time; }

  Time time{std::chrono::hours(1)};
};

struct OrderBook final : Liaison {
  bool order(const Place& place, bool /*vital*/) override {
    orders.push_back(place);
    return true;
  }
  void knock(std::vector<Note> /*notes*/) override {}
  void registerMirrors(uint32_t /*route*/) override {}

  std::deque<Place> orders;
};

// Each buffer is an allocation of its own, which ends with its request. So AddressSanitizer sees a byte beside it, and
// one that comes too late.
struct Posted {
  std::vector<ReceiveBuffer> buffers;
  std::vector<std::unique_ptr<std::byte[]>> storage;
  std::vector<Memory*> memories;
  Request* request = nullptr;
};

class Caller {
 public:
  Caller(uint8_t casting, MadeUpPeer& peer)
      : peer_(peer), engine_(clock_, {.failover = (casting & kWithFailover) != 0}) {
    const auto begin = [&](auto link, auto face) {
      link.main = (peer.*face)(link.mailbox);
      link.liaison = orders_;
      mailbox_ = link.mailbox;
      streams_ = link.main.traits.streams;
      if (streams_) link.expressRoute = 0;
      link.eagerBytes = &bytes_;
      for (uint32_t route = 0; route < kPeerRoutes; ++route) {
        link.routes.push_back({.bytes = &bytes_,
                               .meter = &meters_.emplace_back(1e9, load_),
                               .health = &healths_.emplace_back("here to there", rail_, engine_.surroundings.log),
                               .gate = (casting & kWithGroups) != 0 ? &gate_ : nullptr,
                               .lanes = kPeerLanes,
                               .laneRules = {.wanted = 3, .most = 4, .spray = !streams_, .repath = true}});
      }
      return link;
    };
    if ((casting & kAsSender) != 0) {
      connection_ =
          &sender_.emplace(begin(engine_.establish<SendLanes>({}, {}), &MadeUpPeer::faceSender), engine_.surroundings);
    } else {
      connection_ = &receiver_.emplace(begin(engine_.establish<ReceiveLanes>({}, {}), &MadeUpPeer::faceReceiver),
                                       engine_.surroundings);
    }
  }

  void step(Input& script) {
    switch (script.byte() % (kPeer + 4)) {
      case kPost:
        return post(script);
      case kTest:
        return test();
      case kTick:
        clock_.time += std::chrono::milliseconds(script.byte());
        return connection_->tick(clock_.time);
      case kNewLane:
        return sender_ ? answerOrder(script.byte() % 2 != 0) : offerLane(script);
      case kKnock:
        mailbox_->post(Note::decode(script.take<uint32_t>()), {});
        return mailbox_->postKnock();
      case kDrain:
        connection_->drain();
        return;
      default:
        peer_.act(script);
    }
  }

  std::string outcome = "completed";

 private:
  static constexpr uint8_t kTagBits = 3;
  static constexpr uint8_t kLarge = 4;
  static constexpr uint8_t kTwoBuffers = 8;

  void post(Input& script) {
    size_t size = script.take<uint16_t>();
    const uint8_t flags = script.byte();
    if ((flags & kLarge) != 0) size *= 10;
    Posted& posted = posted_.emplace_back();
    for (int i = 0; i < (receiver_ && (flags & kTwoBuffers) != 0 ? 2 : 1); ++i) {
      std::byte* const data = posted.storage.emplace_back(new std::byte[size]).get();
      posted.memories.push_back(connection_->registerMemory({data, size}));
      posted.buffers.push_back({data, size, (flags & kTagBits) + i, posted.memories.back()});
    }
    const ReceiveBuffer& first = posted.buffers.front();
    posted.request =
        sender_ ? sender_->send({first.data, size}, first.tag, first.memory) : receiver_->receive(posted.buffers);
    if (posted.request == nullptr) release(std::prev(posted_.end()));
  }

  void test() {
    for (auto next = posted_.begin(); next != posted_.end();) {
      const auto posted = next++;
      std::array<int, kMaxBuffersPerReceive> sizes{};
      if (!connection_->test(*posted->request, sizes.data())) continue;
      for (size_t i = 0; i < posted->buffers.size(); ++i) {
        require(static_cast<size_t>(sizes[i]) <= posted->buffers[i].size, "a message is no larger than its buffer");
        outcome += text(" {}", sizes[i]);
      }
      release(posted);
    }
  }

  void release(std::list<Posted>::iterator posted) {
    for (Memory* memory : posted->memories) connection_->deregisterMemory(memory);
    posted_.erase(posted);
  }

  // Any place that the annex lets through.
  void offerLane(Input& script) {
    peer_.addLane({script.byte() % kPeerRoutes, script.byte() % (kSidePlace + (streams_ ? 1 : 0)), script.byte()});
  }

  void answerOrder(bool refuse) {
    if (orders_->orders.empty()) return;
    const Place place = orders_->orders.front();
    orders_->orders.pop_front();
    refuse ? mailbox_->postRefusal({place, "refused", /*blamesRoute=*/true}) : peer_.addLane(place);
  }

  MadeUpPeer& peer_;
  ScriptedClock clock_;
  test::LoneEngine engine_;
  RailState rail_;
  RailBytes bytes_;
  Caution caution_;
  RailLoad load_{{.fullRate = 1e9, .caution = &caution_}};
  Gate gate_{{.fullRate = 1e9, .caution = &caution_}, std::nullopt};
  std::deque<Meter> meters_;
  std::deque<Health> healths_;
  const std::shared_ptr<OrderBook> orders_ = std::make_shared<OrderBook>();
  std::shared_ptr<Mailbox> mailbox_;
  bool streams_ = false;
  std::list<Posted> posted_;
  std::optional<Sender> sender_;
  std::optional<Receiver> receiver_;
  Connection* connection_ = nullptr;
};

}  // namespace

std::string playFrames(Input script, MadeUpPeer& peer) {
  const auto caller = std::make_unique<Caller>(script.byte(), peer);
  try {
    while (!script.empty()) caller->step(script);
  } catch (const Error& error) {
    requireText(error.what());
    return text("{}; {}", caller->outcome, error.what());
  }
  return caller->outcome + ".";
}

}  // namespace braid::fuzz
