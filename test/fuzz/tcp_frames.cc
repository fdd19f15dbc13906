// Slices, marks, eager messages, reports and notes, as any bytes on a connection's streams.
#include <sys/socket.h>

#include "frames.h"
#include "switchboard.h"
#include "tcp/frames.h"
#include "tcp/lanes.h"

namespace braid::fuzz {
namespace {

class StreamPeer final : public MadeUpPeer {
 public:
  // Each is followed by a byte that picks the stream: the express, the lanes in order, and then the later ones.
  enum Act : uint8_t {
    kWrite,    // a piece
    kPayload,  // so many bytes (2 bytes)
    kRead,
    kClose,
    kActs,
  };

  Transport<SendLanes> faceSender(const std::shared_ptr<Mailbox>& mailbox) override {
    nursery_ = std::make_shared<Nursery<tcp::Socket>>(mailbox);
    return {tcp::makeSendLanes(openFirst(), nursery_, pool_), tcp::traits(kMaxEagerBytes)};
  }

  Transport<ReceiveLanes> faceReceiver(const std::shared_ptr<Mailbox>& mailbox) override {
    nursery_ = std::make_shared<Nursery<tcp::Socket>>(mailbox);
    return {tcp::makeReceiveLanes(openFirst(), nursery_, pool_), tcp::traits(kMaxEagerBytes)};
  }

  void addLane(const Place& place) override {
    if (ends_.size() < kMostStreams) nursery_->add(place, [&] { return open(); });
  }

  void act(Input& script) override {
    static std::array<char, 256 << 10> filler;
    const uint8_t act = script.byte() % kActs;
    tcp::Socket& end = ends_[script.byte() % ends_.size()];
    if (act == kRead) {
      ::recv(end.fd(), filler.data(), filler.size(), 0);
    } else if (act == kClose) {
      end = {};
    } else {
      static const std::string kZeros(UINT16_MAX, '\0');
      const auto bytes = act == kWrite ? script.piece() : std::string_view(kZeros).substr(0, script.take<uint16_t>());
      ::send(end.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    pool_.catchUp();  // as a worker might, at any time
  }

 private:
  static constexpr size_t kMostStreams = 32;

  tcp::Socket open() {
    ends_.push_back(tcp::Socket::connect({}, listener_.localAddress(), {}));
    return listener_.accept().value();
  }

  tcp::FirstStreams openFirst() {
    tcp::FirstStreams first{open()};
    first.routes.resize(kPeerRoutes);
    for (uint32_t lane = 0; lane < kPeerRoutes * kPeerLanes; ++lane) first.routes[lane / kPeerLanes].push_back(open());
    return first;
  }

  Switchboard switchboard_;
  const tcp::Socket listener_ = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  tcp::WorkerPool pool_{0};
  tcp::NewSockets nursery_;
  std::vector<tcp::Socket> ends_;
};

std::string runTcp(std::string_view input) {
  StreamPeer peer;
  return playFrames(Input(input), peer);
}

std::vector<Seed> tcpSeeds() {
  using namespace tcp;
  const auto write = [](uint8_t stream, const auto& frame) {
    return packed(kPeer, StreamPeer::kWrite, stream) + pieceOf(packed(frame));
  };
  const auto payload = [](uint8_t stream, uint16_t size) { return packed(kPeer, StreamPeer::kPayload, stream, size); };
  const auto slice = [&](uint8_t stream, SliceFrame frame) {
    return write(stream, frame) + payload(stream, frame.length);
  };
  const auto onBothRoutes = [&](uint8_t mark) { return write(2, mark) + write(4, mark); };  // which share a message
  const auto close = [](uint8_t stream) { return packed(kPeer, StreamPeer::kClose, stream); };
  const auto knock = [](Note note) { return packed(kKnock, note.encode()); };
  const auto advert = [&](uint32_t number, Crowd crowd) {
    return write(0, ReportFrame{ReportFrame::kAdvert, crowd, number, 1 << 20, 0});
  };
  const std::string receiver = packed(uint8_t{kAsReceiver | kWithFailover | kWithGroups});
  const std::string sender = packed(uint8_t{kAsSender | kWithFailover});
  const std::string test = packed(kTest);
  const std::string tick = packed(kTick, uint8_t{10});
  const std::string newLane = packed(kNewLane, '\0');
  std::string reports;
  for (uint32_t lane = 0; lane < kMaxLanesPerRoute; ++lane) reports += knock({Note::kReport, 0, 0, 0, lane});
  const SliceFrame fence{.buffer = Note{Note::kFence}.encode(), .kind = SliceFrame::kNote};
  const std::array<uint8_t, Mark::kNoteMarks> goodbye{Mark::kNoteStart | Note::kGoodbye << 1, 0x80, 0x80, 0x90, 0x80};

  return {
      {receiver + post(256) + slice(3, {0, 128, 100, 1}) + slice(1, {0, 0, 128}) + test, "completed 228."},
      {receiver + write(0, EagerFrame{1, 0, 9}) + payload(0, 9) + post(64, 8) + write(0, EagerFrame{0, 0, 16, 1}) +
           payload(0, 16) + test + tick + packed(kDrain),
       "completed 16 9."},
      {receiver + post(40'000) + write(1, SliceFrame{.kind = SliceFrame::kNoSlice, .asks = 40, .caution = 1}) + test +
           slice(1, {0, 0, 40'000, 1, SliceFrame::kPaid}) + test,
       "completed 40000."},
      {receiver + post(64) + write(3, fence) + test + test + packed(kNewLane, '\0', '\0', '\1') +
           packed(kNewLane, '\0', uint8_t{kSidePlace}, '\1') + test + slice(5, {0, 0, 64, 1}) + test,
       "completed 64."},
      {receiver + post(64) + write(1, SliceFrame{0, 0, 64, 1}) + payload(1, 8) + close(1) + test + tick + close(0) +
           tick + tick + test,
       "completed"},
      {receiver + post(64) + slice(1, {0, 1, 64, 1}) + test, "64 bytes at offset 1 for a buffer of 64"},
      {sender + post(100) + advert(0, kUngated) + write(0, ReportFrame{ReportFrame::kEagerPlaced, 0, 1}) + test +
           packed(kDrain),
       "completed 100."},
      {sender + advert(0, kPrepaid) + post(40'000) + test + onBothRoutes(Mark::kSliceInPlace) + test,
       "completed 40000."},
      {sender + advert(0, kAlwaysAsk) + post(40'000) + test + write(1, uint8_t{20}) + write(3, uint8_t{20}) + test +
           onBothRoutes(Mark::kSliceInPlace) + test,
       "completed 40000."},
      {sender + advert(0, kPrepaid) + post(60'000, 4) + test + knock({Note::kComplaint}) + test + reports + test +
           tick + newLane + newLane + tick + write(3, goodbye) + test + test,
       "completed"},
  };
}

}  // namespace

const Target kTcp{"tcp", runTcp, tcpSeeds};

}  // namespace braid::fuzz
