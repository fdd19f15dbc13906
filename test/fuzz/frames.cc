#include "frames.h"

#include <deque>
#include <list>

namespace braid::fuzz {
namespace {

struct ScriptedClock final : Clock {
  Time now() const override { return time; }

  Time time{std::chrono::hours(1)};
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
      : peer_(peer),
        end_((casting & kAsSender) != 0 ? End::kSender : End::kReceiver),
        process_(clock_, (casting & kWithFailover) != 0) {
    std::vector<RouteConfig> routes(kPeerRoutes);
    for (RouteConfig& route : routes) {
      route = {.shared = process_.addRoute(load_, 1e9, (casting & kWithGroups) != 0 ? &credit_ : nullptr),
               .lanes = {.wanted = 3, .most = 4, .spray = !peer.hasControlLane(), .repath = true}};
    }
    connection_ = process_.connect(routes, peer.nics());
    connection_->makeTransport = [&](uint32_t route, const PostedBuffers* posted) {
      return peer.makeTransport(route, posted, connection_->events);
    };
    // Scripts know the control lane as the first stream, but it follows its route's first lane.
    auto control = peer.hasControlLane() ? peer.openLane(end_, {0, kControlLane}) : nullptr;
    for (uint32_t lane = 0; lane < kPeerRoutes * kPeerLanes; ++lane)
      addLane({lane / kPeerLanes, lane % kPeerLanes, test::kFirstGeneration});
    if (control) connection_->addLane(0, kControlLane, std::move(control));
    if (end_ == End::kSender) {
      comm_ = (sender_ = process_.start<SendComm>(connection_)).get();
    } else {
      comm_ = (receiver_ = process_.start<RecvComm>(connection_)).get();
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
        return comm_->tick(clock_.time);
      case kNewLane:
        return sender_ ? answerRequest(script.byte() % 2 != 0) : offerLane(script);
      case kProbe:
        connection_->events.push(ControlArrived{ControlMessage::decode(script.take<uint32_t>())});
        connection_->events.push(ProbedByPeer{});
        return;
      case kDrain:
        comm_->drain();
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
      posted.memories.push_back(comm_->registerMemory({data, size}));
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
      if (!comm_->test(*posted->request, sizes.data())) continue;
      for (size_t i = 0; i < posted->buffers.size(); ++i) {
        require(static_cast<size_t>(sizes[i]) <= posted->buffers[i].size, "a message is no larger than its buffer");
        outcome += text(" {}", sizes[i]);
      }
      release(posted);
    }
  }

  void release(std::list<Posted>::iterator posted) {
    for (Memory* memory : posted->memories) comm_->deregisterMemory(memory);
    posted_.erase(posted);
  }

  void addLane(const LaneId& id) {
    if (auto lane = peer_.openLane(end_, id)) connection_->events.push(LaneOpened{id, std::move(lane)});
  }

  // This is any lane that the acceptor lets through.
  void offerLane(Input& script) {
    addLane({script.byte() % kPeerRoutes, script.byte() % (kControlLane + (peer_.hasControlLane() ? 1 : 0)),
             script.byte()});
  }

  void answerRequest(bool refuse) {
    if (connection_->askedFor.empty()) return;
    const LaneId id = connection_->askedFor.front();
    connection_->askedFor.pop_front();
    if (!refuse) return addLane(id);
    connection_->events.push(LaneRefused{id, "refused", /*blamesRoute=*/true});
  }

  MadeUpPeer& peer_;
  const End end_;
  ScriptedClock clock_;
  const LinkModel link_ = LinkModel::lossy(1e9);
  RailLoad load_{link_};
  CreditScheduler credit_{link_, std::nullopt};
  test::LoneProcess process_;
  std::shared_ptr<test::HandMadeConnection> connection_;
  std::list<Posted> posted_;
  std::unique_ptr<SendComm> sender_;
  std::unique_ptr<RecvComm> receiver_;
  Comm* comm_ = nullptr;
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
