// Immediates, notes and adverts, from a peer with real queue pairs on the simulated fabric.
#include "frames.h"
#include "handshake/services.h"
#include "simulated_hosts.h"
#include "verbs/receive_lanes.h"
#include "verbs/send_lanes.h"

namespace braid::fuzz {
namespace {

using verbs::Bundle;
using verbs::Immediate;

// The NICs outlast the inputs, since opening them takes longer than a script.
struct Cluster {
  Services start(int host) const {
    return {hosts.enter(host, {}), SimulatedHosts::log, hosts, EventLoop::Stepped{}, nullptr, ""};
  }

  // Host 0 is the connection's, and host 1 the peer's.
  Bundle::Spec specOf(int host, uint32_t route, std::shared_ptr<verbs::AdvertRing> ring) {
    Bundle::Spec spec = ends[host].bundleSpec(
        {route, introductions[host].endpoints[route], introductions[1 - host].endpoints[route], "peer"},
        std::move(ring));
    spec.dispose = [](const Bundle::Remains& /*remains*/) {};
    return spec;
  }

  SimulatedHosts hosts;
  std::array<Services, 2> ends{start(0), start(1)};
  const std::array<size_t, 2> home{0, 1};
  const std::array<Introduction, 2> introductions{ends[0].introduce(home), ends[1].introduce(home)};
  // Where an honest advert points.
  std::vector<std::byte> inbox = std::vector<std::byte>(1 << 20);
};

class QueuePeer final : public MadeUpPeer {
 public:
  enum Act : uint8_t {
    kImmediate,  // the lane, and its 32 bits
    kAdvert,     // a Proposal
    kScribble,   // over the ring: an offset (2 bytes), and a piece
    kWait,
    kActs,
  };

  struct Proposal {
    uint32_t capacity;
    Crowd crowd;
    uint8_t sequence;
    uint8_t tag;
    uint8_t routes;
    uint8_t staged;
    uint8_t wrongKey;
    uint8_t wrongAddress;
  };

  explicit QueuePeer(Cluster& cluster) : cluster_(cluster) {}

  Transport<SendLanes> faceSender(const std::shared_ptr<Mailbox>& mailbox) override {
    auto lanes = std::make_unique<verbs::SendQueues>(openFirst(End::kSender), mailbox, cluster_.ends[0].nccl);
    growth_ = lanes->growth();
    for (const auto& bundle : theirs_) {
      regions_.push_back(bundle->nic().registerOrdered(cluster_.inbox.data(), cluster_.inbox.size(),
                                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    }
    return {std::move(lanes), verbs::traits(8)};
  }

  Transport<ReceiveLanes> faceReceiver(const std::shared_ptr<Mailbox>& mailbox) override {
    auto lanes = std::make_unique<verbs::ReceiveQueues>(openFirst(End::kReceiver), mailbox);
    growth_ = lanes->growth();
    return {std::move(lanes), verbs::traits(8)};
  }

  void addLane(const Place& place) override {
    if (theirs_.size() < kMostBundles) growth_.nursery->add(place, [&] { return open(place.route, place.lane, 1); });
  }

  void act(Input& script) override {
    const uint8_t act = script.byte() % kActs;
    if (act == kImmediate) sendImmediate(script);
    if (act == kAdvert) advertise(script.take<Proposal>());
    if (act == kScribble) {
      const size_t offset = script.take<uint16_t>() % sizeof *ourRing_;
      script.piece().copy(reinterpret_cast<char*>(ourRing_.get()) + offset, sizeof *ourRing_ - offset);
    }
    cluster_.hosts.pass(std::chrono::microseconds(100));
    for (verbs::Lane* lane : lanes_) {
      lane->completions().poll();
      lane->take([](const ibv_wc& /*completion*/) {});
    }
  }

 private:
  static constexpr size_t kMostBundles = 12;

  // Returns the connection's end.
  std::unique_ptr<Bundle> open(uint32_t route, uint32_t first, uint32_t lanes) {
    const NcclSettings& nccl = cluster_.ends[0].nccl;
    const End otherEnd = end_ == End::kSender ? End::kReceiver : End::kSender;
    auto ours = std::make_unique<Bundle>(end_, cluster_.specOf(0, route, ourRing_), lanes, nccl, first);
    Bundle& theirs = *theirs_.emplace_back(
        std::make_unique<Bundle>(otherEnd, cluster_.specOf(1, route, theirRing_), lanes, nccl, first));
    ours->setPeerRing(theirs.ringAddress());
    ours->connect(theirs.info(), {});
    theirs.connect(ours->info(), {});
    theirs.forEachLane([&](uint32_t /*place*/, verbs::Lane& lane) { lanes_.push_back(&lane); });
    return ours;
  }

  verbs::Bundles openFirst(End end) {
    end_ = end;
    verbs::Bundles routes;
    for (uint32_t route = 0; route < kPeerRoutes; ++route) routes.push_back(open(route, 0, kPeerLanes));
    return routes;
  }

  void sendImmediate(Input& script) {
    verbs::Lane& lane = *lanes_[script.byte() % lanes_.size()];
    ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = script.take<uint32_t>()};
    if (lane.completions().hasRoom()) lane.send({&write, 1}, 0);
  }

  // Sealed, which no mutation would achieve.
  void advertise(const Proposal& proposal) {
    Advert advert{.address = reinterpret_cast<uintptr_t>(cluster_.inbox.data()) ^ uint64_t{proposal.wrongAddress} << 56,
                  .capacity = proposal.capacity,
                  .tag = proposal.tag,
                  .crowd = proposal.crowd,
                  .staged = proposal.staged != 0,
                  .routes = proposal.routes};
    for (size_t route = 0; route < regions_.size(); ++route) advert.keys[route] = regions_[route]->rkey;
    advert.keys[0] += proposal.wrongKey;
    ourRing_->entries[proposal.sequence].store(proposal.sequence, advert);
  }

  Cluster& cluster_;
  End end_ = End::kSender;
  const std::shared_ptr<verbs::AdvertRing> ourRing_ = verbs::makeOnOwnPages<verbs::AdvertRing>();
  const std::shared_ptr<verbs::AdvertRing> theirRing_ = verbs::makeOnOwnPages<verbs::AdvertRing>();
  std::vector<verbs::Owned<ibv_mr>> regions_;
  verbs::Bundles theirs_;
  std::vector<verbs::Lane*> lanes_;
  verbs::Growth growth_;
};

std::string runVerbs(std::string_view input) {
  static Cluster& cluster = *new Cluster;  // the simulator's own statics would end before it
  QueuePeer peer(cluster);
  return playFrames(Input(input), peer);
}

std::vector<Seed> verbsSeeds() {
  const auto tell = [](uint8_t lane, Immediate immediate) {
    return packed(kPeer, QueuePeer::kImmediate, lane, immediate.encode());
  };
  const auto slice = [&](uint8_t lane, const Slice& part) {
    return (Immediate::needsPosition(part) ? tell(lane, Immediate::ofPosition(part)) : "") +
           tell(lane, Immediate::ofSlice(part));
  };
  const auto note = [&](uint8_t lane, Note said) { return tell(lane, Immediate::ofNote(said)); };
  const auto advert = [](uint8_t sequence, Crowd crowd, uint8_t wrongKey = 0) {
    return packed(kPeer, QueuePeer::kAdvert, QueuePeer::Proposal{1 << 20, crowd, sequence, 0, 3, 0, wrongKey});
  };
  const std::string receiver = packed(uint8_t{kAsReceiver | kWithFailover | kWithGroups});
  const std::string sender = packed(uint8_t{kAsSender | kWithFailover});
  const std::string test = packed(kPeer, QueuePeer::kWait, kTest);
  const std::string tick = packed(kTick, uint8_t{10});
  std::string reports;
  for (uint32_t lane = 0; lane < kMaxLanesPerRoute; ++lane) reports += note(2, {Note::kReport, 0, 0, 0, lane});

  return {
      {receiver + post(256) + slice(2, {.offset = 128, .length = 100, .last = true}) + slice(1, {.length = 128}) +
           test + packed(kDrain),
       "completed 228."},
      {receiver + post(40'000) + tell(0, Immediate::ofCredit(40)) + test +
           slice(0, {.length = 40'000, .last = true, .paid = true}) + test,
       "completed 40000."},
      {receiver + post(64) + note(2, {Note::kFence}) + test + test + packed(kNewLane, '\0', '\0', '\1') + test +
           slice(4, {.length = 64, .last = true}) + test,
       "completed 64."},
      {receiver + post(64) + slice(0, {.length = 65, .last = true}) + test, "don't fit a buffer of 64"},
      {sender + advert(0, kUngated) + advert(1, kCongested) + post(100) + test + packed(kDrain), "completed 100."},
      {sender + advert(0, kAlwaysAsk) + post(20'000) + test + tell(0, Immediate::ofCredit(20)) + test + test,
       "completed 20000."},
      {sender + advert(0, kPrepaid) + post(60'000, 4) + packed(kKnock, Note{Note::kComplaint}.encode(), kTest) +
           reports + test + tick + packed(kNewLane, '\0') + test + note(2, {Note::kGoodbye, 0, 1}) + test + test,
       "completed 600000."},
      {sender + advert(0, kUngated, 1) + post(100) + test, "remote access error"},
      {sender + advert(0, kUngated) + packed(kPeer, QueuePeer::kScribble, uint16_t{9}) + pieceOf("x") + post(100) +
           test,
       "completed."},
  };
}

}  // namespace

const Target kVerbs{"verbs", runVerbs, verbsSeeds};

}  // namespace braid::fuzz
