// Slices, acknowledgements, eager messages, CTS and control messages, as any bytes on a connection's streams.
#include <sys/socket.h>

#include "frames.h"
#include "net/transport/tcp/transport.h"
#include "switchboard.h"

namespace braid::fuzz {
namespace {

class StreamPeer final : public MadeUpPeer {
 public:
  // Each is followed by a byte that picks the stream: the control channel, the lanes in order, and then the later ones.
  enum Act : uint8_t {
    kWrite,    // a piece
    kPayload,  // so many bytes (2 bytes)
    kRead,
    kClose,
    kActs,
  };

  bool hasControlLane() const override { return true; }
  std::vector<MemoryRegistry::RouteNic> nics() override { return {}; }

  std::unique_ptr<Transport> makeTransport(uint32_t route, const PostedBuffers* posted, EventQueue& events) override {
    if (route == 0) channel_ = std::make_shared<tcp::ControlChannel>(kMaxEagerBytes, posted, events, pool_);
    return std::make_unique<tcp::TcpTransport>(route, channel_, posted, events, pool_, options_);
  }

  std::unique_ptr<Lane> openLane(End /*end*/, const LaneId& /*id*/) override {
    if (ends_.size() == kMostStreams) return nullptr;
    ends_.push_back(tcp::Socket::connect({}, listener_.localAddress(), {}));
    return std::make_unique<tcp::TcpLane>(listener_.accept().value());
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

  Switchboard switchboard_;
  const tcp::Socket listener_ = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  Log log_{[](Severity /*severity*/, const std::string& line) { requireText(line); }};
  SteadyClock clock_;
  tcp::WorkerPool pool_{0, clock_, log_};
  tcp::SocketOptions options_;
  std::shared_ptr<tcp::ControlChannel> channel_;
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
  const auto onBothRoutes = [&](uint8_t ack) { return write(2, ack) + write(4, ack); };  // which share a message
  const auto close = [](uint8_t stream) { return packed(kPeer, StreamPeer::kClose, stream); };
  const auto probe = [](ControlMessage control) { return packed(kProbe, control.encode()); };
  const auto cts = [&](uint32_t number, CreditTerms::Mode mode) {
    return write(0, CtsFrame{CtsFrame::kCts, {mode}, number, 1 << 20, 0});
  };
  const std::string receiver = packed(uint8_t{kAsReceiver | kWithFailover | kWithGroups});
  const std::string sender = packed(uint8_t{kAsSender | kWithFailover});
  const std::string test = packed(kTest);
  const std::string tick = packed(kTick, uint8_t{10});
  const std::string newLane = packed(kNewLane, '\0');
  std::string reports;
  for (uint32_t lane = 0; lane < kMaxLanesPerRoute; ++lane) reports += probe({ControlMessage::kReport, 0, 1, 0, lane});
  const SliceFrame quiesce{.buffer = ControlMessage{ControlMessage::kQuiesce, 0, 1}.encode(),
                           .kind = SliceFrame::kControl};
  const std::array<uint8_t, AckByte::kControlBytes> closing{AckByte::kControlStart | ControlMessage::kClose << 1, 0x80,
                                                            0x80, 0x90, 0x80};

  return {
      {receiver + post(256) + slice(3, {0, 128, 100, 1}) + slice(1, {0, 0, 128}) + test, "completed 228."},
      {receiver + write(0, StreamStart{}) + write(0, EagerFrame{1, 0, 9}) + payload(0, 9) + post(64, 8) +
           write(0, EagerFrame{0, 0, 16}) + payload(0, 16) + test + tick + packed(kDrain),
       "completed 16 9."},
      {receiver + post(40'000) + write(1, SliceFrame{.kind = SliceFrame::kNoSlice, .asks = 40}) + test +
           slice(1, {0, 0, 40'000, 1, SliceFrame::kScheduled}) + test,
       "completed 40000."},
      {receiver + post(64) + write(3, quiesce) + test + test + packed(kNewLane, '\0', '\0', '\2') +
           packed(kNewLane, '\0', uint8_t{kControlLane}, '\2') + test + slice(5, {0, 0, 64, 1}) + test,
       "completed 64."},
      {receiver + post(64) + write(1, SliceFrame{0, 0, 64, 1}) + payload(1, 8) + close(1) + test + tick + close(0) +
           tick + tick + test,
       "completed"},
      {receiver + post(64) + slice(1, {0, 1, 64, 1}) + test, "64 bytes at offset 1 for a buffer of 64"},
      {sender + post(100) + cts(0, CreditTerms::kUnscheduled) + write(0, CtsFrame{CtsFrame::kEagerPlaced, {}, 1}) +
           packed(kPeer, StreamPeer::kRead, '\0') + test + packed(kDrain),
       "completed 100."},
      {sender + cts(0, CreditTerms::kPregranted) + post(40'000) + test + onBothRoutes(AckByte::kSliceInPlace) + test,
       "completed 40000."},
      {sender + cts(0, CreditTerms::kAlwaysAsk) + post(40'000) + test + write(1, uint8_t{20}) + write(3, uint8_t{20}) +
           test + onBothRoutes(AckByte::kSliceInPlace) + test,
       "completed 40000."},
      {sender + cts(0, CreditTerms::kPregranted) + post(60'000, 4) + test + probe({ControlMessage::kSuspect, 0, 1}) +
           test + reports + test + tick + newLane + newLane + tick + write(3, closing) + test + test,
       "completed"},
  };
}

}  // namespace

const Target kTcp{"tcp", runTcp, tcpSeeds};

}  // namespace braid::fuzz
