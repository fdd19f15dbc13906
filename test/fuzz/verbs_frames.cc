// Immediates, control messages and CTS messages, from a peer with real queue pairs on the simulated fabric.
#include "frames.h"
#include "net/cm/host.h"
#include "net/transport/verbs/transport.h"
#include "simulated_hosts.h"

namespace braid::fuzz {
namespace {

using verbs::Immediate;

struct SimulatedHost {
  SimulatedHost(const Environment& environment)
      : settings(Settings::read(environment, log)), nccl(NcclSettings::read(environment, log)) {}

  Log log{SimulatedHosts::log};
  const Settings settings;
  const NcclSettings nccl;
  const Host host{settings, nccl, log};
};

// The NICs outlast the inputs, since opening them takes longer than a script. Host 0 is the comm's, and 1 the peer's.
struct Cluster {
  SimulatedHosts hosts;
  std::array<SimulatedHost, 2> ends{hosts.enter(0, {}), hosts.enter(1, {})};
  // Where an honest CTS points.
  std::vector<std::byte> inbox = std::vector<std::byte>(1 << 20);
};

class QueuePeer final : public MadeUpPeer {
 public:
  enum Act : uint8_t {
    kImmediate,  // the lane, and its 32 bits
    kCts,        // a Proposal
    kScribble,   // over the ring: an offset (2 bytes), and a piece
    kWait,
    kActs,
  };

  struct Proposal {
    uint32_t capacity;
    uint16_t credit;
    uint8_t sequence;
    uint8_t tag;
    uint8_t routes;
    uint8_t bounced;
    uint8_t wrongKey;
    uint8_t wrongAddress;
  };

  explicit QueuePeer(Cluster& cluster) : cluster_(cluster) {
    for (uint32_t route = 0; route < kPeerRoutes; ++route) {
      regions_.push_back(cluster.ends[1].host.portOf(route).nic->registerOrdered(
          cluster.inbox.data(), cluster.inbox.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    }
  }

  bool hasControlLane() const override { return false; }

  std::vector<MemoryRegistry::RouteNic> nics() override {
    const Host& host = cluster_.ends[0].host;
    return {{host.portOf(0).nic.get(), false, true}, {host.portOf(1).nic.get(), false, true}};
  }

  std::unique_ptr<Transport> makeTransport(uint32_t route, const PostedBuffers* posted, EventQueue& events) override {
    const Host& host = cluster_.ends[0].host;
    return std::make_unique<verbs::VerbsTransport>(route, host.portOf(route), "here to there", 8, host.nccl, posted,
                                                   events, loop_);
  }

  std::unique_ptr<Lane> openLane(End end, const LaneId& id) override {
    if (theirs_.size() == kMostLanes) return nullptr;
    const auto make = [&](int host, End its) {
      return verbs::makeLanes(its, cluster_.ends[host].host.portOf(id.route), id.lane, 1, cluster_.ends[host].nccl);
    };
    verbs::VerbsLanes ours = make(0, end);
    verbs::VerbsLanes theirs = make(1, end == End::kSender ? End::kReceiver : End::kSender);
    const verbs::LanesInfo here = verbs::describe(ours, cluster_.ends[0].host.locate(id.route));
    const verbs::LanesInfo there = verbs::describe(theirs, cluster_.ends[1].host.locate(id.route));
    verbs::connectLanes(ours, {here.port, there.port}, there, {});
    verbs::connectLanes(theirs, {there.port, here.port}, here, {});
    theirs_.push_back(std::move(theirs[0]));
    return std::move(ours[0]);
  }

  void act(Input& script) override {
    const uint8_t act = script.byte() % kActs;
    if (act == kImmediate) {
      verbs::VerbsLane& lane = *theirs_[script.byte() % theirs_.size()];
      post(lane, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = script.take<uint32_t>()});
    } else if (act == kCts) {
      sendCts(script.take<Proposal>());
    } else if (act == kScribble) {
      const size_t offset = script.take<uint16_t>() % sizeof(verbs::CtsRing);
      auto* const ring = reinterpret_cast<char*>(theirs_[0]->ring.get());
      writeRing(offset, script.piece().copy(ring + offset, sizeof(verbs::CtsRing) - offset));
    }
    cluster_.hosts.pass(std::chrono::microseconds(100));
    verbs::WorkCompletions taken;
    for (const auto& lane : theirs_) lane->queuePair.completions->poll(lane->queuePair.member.own, taken);
  }

 private:
  static constexpr size_t kMostLanes = 14;

  // A full send queue refuses it, which is as good as a script that has left it out.
  static void post(verbs::VerbsLane& lane, ibv_send_wr write) {
    write.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    ibv_post_send(lane.queuePair.get(), &write, &refused);
  }

  void writeRing(size_t offset, size_t size) {
    verbs::VerbsLane& lane = *theirs_[0];
    ibv_sge source{reinterpret_cast<uintptr_t>(lane.ring.get()) + offset, uint32_t(size), lane.ringRegion->lkey};
    ibv_send_wr write{.sg_list = &source, .num_sge = size != 0 ? 1 : 0, .opcode = IBV_WR_RDMA_WRITE};
    write.wr.rdma = {lane.peerRing.address + offset, uint32_t(lane.peerRing.key)};
    post(lane, write);
  }

  // It gets its checksum, which no mutation would achieve.
  void sendCts(const Proposal& proposal) {
    Cts cts{.address = reinterpret_cast<uintptr_t>(cluster_.inbox.data()) ^ uint64_t{proposal.wrongAddress} << 56,
            .capacity = proposal.capacity,
            .tag = proposal.tag,
            .credit = std::bit_cast<CreditTerms>(proposal.credit),
            .keyed = proposal.routes,
            .bounced = proposal.bounced};
    for (size_t route = 0; route < regions_.size(); ++route) cts.keys[route] = regions_[route]->rkey;
    cts.keys[0] += proposal.wrongKey;
    (*theirs_[0]->ring)[proposal.sequence].store(proposal.sequence, cts);
    writeRing(proposal.sequence * sizeof(verbs::CtsEntry), sizeof(verbs::CtsEntry));
  }

  Cluster& cluster_;
  EventLoop loop_{cluster_.hosts, EventLoop::Stepped{}};  // it never runs, and keeps the lanes that are discarded
  std::vector<verbs::Owned<ibv_mr>> regions_;
  verbs::VerbsLanes theirs_;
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
  // The message ends with this slice, unless `size` says otherwise.
  const auto slice = [&](uint8_t lane, Slice part, uint32_t size = 0) {
    Message message{.size = size != 0 ? size : part.offset + part.length};
    part.message = &message;
    return (Immediate::needsPosition(part) ? tell(lane, Immediate::ofPosition(part)) : "") +
           tell(lane, Immediate::ofSlice(part));
  };
  const auto control = [&](uint8_t lane, ControlMessage said) { return tell(lane, Immediate::ofControl(said)); };
  const auto cts = [](uint8_t sequence, uint16_t mode, uint8_t wrongKey = 0) {
    return packed(kPeer, QueuePeer::kCts, QueuePeer::Proposal{1 << 20, mode, sequence, 0, 3, 0, wrongKey});
  };
  const std::string receiver = packed(uint8_t{kAsReceiver | kWithFailover | kWithGroups});
  const std::string sender = packed(uint8_t{kAsSender | kWithFailover});
  const std::string test = packed(kPeer, QueuePeer::kWait, kTest);
  const std::string tick = packed(kTick, uint8_t{10});
  std::string reports;
  for (uint32_t lane = 0; lane < kMaxLanesPerRoute; ++lane)
    reports += control(2, {ControlMessage::kReport, 0, 1, 0, lane});

  return {
      {receiver + post(256) + slice(2, {.offset = 128, .length = 100}) + slice(1, {.length = 128}, 228) + test +
           packed(kDrain),
       "completed 228."},
      {receiver + post(40'000) + tell(0, Immediate::ofCredit(40)) + test +
           slice(0, {.length = 40'000, .scheduled = true}) + test,
       "completed 40000."},
      {receiver + post(64) + control(2, {ControlMessage::kQuiesce, 0, 1}) + test + test +
           packed(kNewLane, '\0', '\0', '\2') + test + slice(4, {.length = 64}) + test,
       "completed 64."},
      {receiver + post(64) + slice(0, {.length = 65}) + test, "don't fit a buffer of 64"},
      {sender + cts(0, CreditTerms::kUnscheduled) + cts(1, CreditTerms::kCongested) + post(100) + test + packed(kDrain),
       "completed 100."},
      {sender + cts(0, CreditTerms::kAlwaysAsk) + post(20'000) + test + tell(0, Immediate::ofCredit(20)) + test + test,
       "completed 20000."},
      {sender + cts(0, CreditTerms::kPregranted) + post(60'000, 4) +
           packed(kProbe, ControlMessage{ControlMessage::kSuspect, 0, 1}.encode(), kTest) + reports + test + tick +
           packed(kNewLane, '\0') + test + control(2, {ControlMessage::kClose, 0, 1}) + test + test,
       "completed 600000."},
      {sender + cts(0, CreditTerms::kUnscheduled, 1) + post(100) + test, "remote access error"},
      {sender + cts(0, CreditTerms::kUnscheduled) + packed(kPeer, QueuePeer::kScribble, uint16_t{9}) + pieceOf("x") +
           post(100) + test,
       "completed."},
  };
}

}  // namespace

const Target kVerbs{"verbs", runVerbs, verbsSeeds};

}  // namespace braid::fuzz
