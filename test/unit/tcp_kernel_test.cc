// TCP streams, where the kernel or the scheduler does what loopback seldom shows.
#include <sys/mman.h>

#include "net/cm/dialer.h"
#include "net/transport/keepalive.h"
#include "net/transport/tcp/stream.h"
#include "tcp_peer.h"

namespace braid::test {
namespace {

// The next so many calls fail with this error.
struct Refusals {
  bool strike() {
    if (count == 0) return false;
    --count;
    errno = code;
    return true;
  }

  int count = 0;
  int code = 0;
};

thread_local Refusals ofAccept;
thread_local Refusals ofConnect;
thread_local Refusals ofSend;
thread_local Refusals ofPlainSend;
thread_local Refusals ofReceive;
thread_local Refusals ofBinding;
// The next read that has room for more stops after so many bytes.
thread_local size_t readStopsAt = SIZE_MAX;
// A worker loses its processor for so many milliseconds after its next acknowledgement.
std::atomic<int> workerPauses = 0;

}  // namespace

// The linker sends the program's calls through these.
int realAccept(int, sockaddr*, socklen_t*, int) asm("__real_accept4");
int wrapAccept(int fd, sockaddr* peer, socklen_t* size, int flags) asm("__wrap_accept4");
int wrapAccept(int fd, sockaddr* peer, socklen_t* size, int flags) {
  return ofAccept.strike() ? -1 : realAccept(fd, peer, size, flags);
}

int realConnect(int, const sockaddr*, socklen_t) asm("__real_connect");
int wrapConnect(int fd, const sockaddr* peer, socklen_t size) asm("__wrap_connect");
int wrapConnect(int fd, const sockaddr* peer, socklen_t size) {
  return ofConnect.strike() ? -1 : realConnect(fd, peer, size);
}

ssize_t realSend(int, const msghdr*, int) asm("__real_sendmsg");
ssize_t wrapSend(int fd, const msghdr* message, int flags) asm("__wrap_sendmsg");
ssize_t wrapSend(int fd, const msghdr* message, int flags) {
  return ofSend.strike() ? -1 : realSend(fd, message, flags);
}

ssize_t realPlainSend(int, const void*, size_t, int) asm("__real_send");
ssize_t wrapPlainSend(int fd, const void* bytes, size_t size, int flags) asm("__wrap_send");
ssize_t wrapPlainSend(int fd, const void* bytes, size_t size, int flags) {
  const ssize_t sent = ofPlainSend.strike() ? -1 : realPlainSend(fd, bytes, size, flags);
  if (::gettid() != ::getpid()) std::this_thread::sleep_for(std::chrono::milliseconds(workerPauses.exchange(0)));
  return sent;
}

ssize_t realReceive(int, msghdr*, int) asm("__real_recvmsg");
ssize_t wrapReceive(int fd, msghdr* message, int flags) asm("__wrap_recvmsg");
ssize_t wrapReceive(int fd, msghdr* message, int flags) {
  if (ofReceive.strike()) return -1;
  const iovec& first = *message->msg_iov;
  if (first.iov_len <= readStopsAt) return realReceive(fd, message, flags);
  return ::recv(fd, first.iov_base, std::exchange(readStopsAt, SIZE_MAX), flags);
}

int realSet(int, int, int, const void*, socklen_t) asm("__real_setsockopt");
int wrapSet(int fd, int level, int name, const void* value, socklen_t size) asm("__wrap_setsockopt");
int wrapSet(int fd, int level, int name, const void* value, socklen_t size) {
  const bool binds = level == SOL_SOCKET && name == SO_BINDTODEVICE;
  return binds && ofBinding.strike() ? -1 : realSet(fd, level, name, value, size);
}

namespace {

using namespace std::chrono_literals;

bool turnsReadable(const tcp::Socket& socket) {
  pollfd state{socket.fd(), POLLIN, 0};
  return ::poll(&state, 1, 5000) == 1;
}

class TcpKernel : public TcpPeer {
 protected:
  ~TcpKernel() override { ofSend = ofPlainSend = ofReceive = {}; }

  void sendCts() const { write(control_, tcp::CtsFrame{tcp::CtsFrame::kCts, {}, 0, 40'000, 7}); }
};

TEST(LossDetector, TakesNoRetransmissionToABusyPeerForLoss) {
  tcp::LossDetector detector;
  // The peer reports three duplicates late, and then one report in each of two flights is missed.
  for (const tcp::LossDetector::Counts counts : std::initializer_list<tcp::LossDetector::Counts>{{100, 900, 3, 0},
                                                                                                 {1000, 0, 3, 0},
                                                                                                 {1000, 500, 3, 0},
                                                                                                 {1500, 0, 3, 3},
                                                                                                 {2000, 500, 4, 3},
                                                                                                 {3000, 500, 5, 3},
                                                                                                 {4000, 0, 5, 3}}) {
    EXPECT_FALSE(detector.resentForLoss(counts)) << counts.bytesAcknowledged;
  }
  EXPECT_FALSE(detector.resentForLoss({5000, 500, 9, 3}));
  EXPECT_TRUE(detector.resentForLoss({6000, 500, 9, 4}));
  // Nobody has looked for a long time.
  EXPECT_FALSE(detector.resentForLoss({90000, 500, 109, 101}));
  EXPECT_FALSE(detector.resentForLoss({91000, 500, 109, 101}));
}

// No event follows such a refusal, so a lane that only waited would hang.
TEST_F(TcpKernel, ABriefLackOfMemoryOnlyDelaysASlice) {
  for (const int code : {ENOBUFS, ENOMEM}) {
    const auto sender = start<SendComm>();
    sendCts();
    ofSend = {3, code};
    Request* request = nullptr;
    ASSERT_EQ(failureOf([&] { return (request = sender->send(buffer_, 7, &memory_)) != nullptr; }), "(no error)");
    ASSERT_TRUE(turnsReadable(lane_));
    EXPECT_EQ(ofSend.count, 0);
    write(lane_, tcp::AckByte::kSliceInPlace);
    bool done = false;
    EXPECT_EQ(failureOf([&] { return done = sender->test(*request, nullptr); }), "(no error)");
    EXPECT_TRUE(done);
  }
}

TEST_F(TcpKernel, AReceiveCompletesThoughItsWorkerIsHeldUpUntilLongAfterTheSenderHasLeft) {
  tcp::WorkerPool withWorker(1, clock_, process_.log);
  const auto receiver = start<RecvComm>(&withWorker);
  const ReceiveBuffer posted{buffer_.data(), 64, 7, &memory_};
  Request* const request = receiver->receive({&posted, 1});
  workerPauses = 300;
  write(lane_, tcp::SliceFrame{0, 0, 64, 1}, 64);
  ASSERT_TRUE(turnsReadable(lane_));
  hangUp(control_.descriptor());
  for (const auto later : {0s, 2s, 4s}) receiver->tick(clock_.now() + later);
  EXPECT_TRUE(receiver->test(*request, nullptr));
}

TEST_F(TcpKernel, ALastingLackOfMemoryBreaksTheStreamAndSaysWhy) {
  const auto starve = [&] {
    sendCts();
    ofSend = {INT_MAX, ENOBUFS};
  };
  EXPECT_THAT(sendTo(starve), HasSubstr("net.ipv4.tcp_mem"));
}

// The kernel has acknowledged what waits there, so the sender sees no silence.
TEST_F(TcpKernel, AFurtherLaneThatCannotReadForLackOfMemoryReportsIt) {
  EventQueue events;
  const PostedBuffers posted;
  tcp::WorkerPool callersOnly(0, clock_, process_.log);
  tcp::Socket theirs;
  tcp::RecvStream lane(openStream(theirs), {0, 1}, events, posted);
  lane.start(callersOnly);
  ofReceive = {INT_MAX, ENOMEM};
  callersOnly.assist();
  EXPECT_TRUE(events.isRaised());
}

TEST_F(TcpKernel, ALaneWaitsForMemoryOnlyOnce) {
  EventQueue events;
  const PostedBuffers posted;
  tcp::Socket theirs;
  tcp::RecvStream lane(openStream(theirs), {0, 0}, events, posted);
  ofPlainSend = {INT_MAX, ENOBUFS};
  lane.sendCredit(1);
  const int left = ofPlainSend.count;
  lane.sendCredit(1);
  EXPECT_TRUE(events.isRaised());
  EXPECT_EQ(ofPlainSend.count, left);
}

// A reset leaves nothing queued either.
TEST_F(TcpKernel, EagerMessagesAreNotSafeIfTheirStreamBreaksAsTheyLeave) {
  const auto sender = start<SendComm>();
  ofSend = {INT_MAX, EAGAIN};
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(transport_->sendEager({7, 0, std::span(buffer_).first(kMaxEagerBytes - 1)}));
  ASSERT_EQ(transport_->advanceEager(/*peerHasLeft=*/false).unfinished, 4);
  ofSend = {1, ECONNRESET};
  EXPECT_EQ(transport_->advanceEager(/*peerHasLeft=*/true).unfinished, 4);
}

// What the sender repeats there may be more than the kernel holds unread.
TEST_F(TcpKernel, AnIdleReceiverKeepsReadingANewControlChannel) {
  const auto receiver = start<RecvComm>();
  tcp::Socket theirs;
  tcp::Socket ours = openStream(theirs);
  pollfd unread{ours.fd(), POLLIN, 0};
  addLane(kControlLane, std::move(ours));
  const Time begun = clock_.now();
  for (int tick = 0; tick < 10; ++tick) receiver->tick(begun + tick * 10ms);

  write(theirs, tcp::StreamStart{});
  write(theirs, tcp::EagerFrame{7, 0, 0});
  ASSERT_EQ(::poll(&unread, 1, 5000), 1);
  receiver->tick(begun + 100ms);
  EXPECT_EQ(::poll(&unread, 1, 0), 0);
}

// The kernel may copy the packets before the bad page and report success. No event follows, since all has arrived.
TEST_F(TcpKernel, ABufferThatEndsInABadPageIsAnErrorAndNoHang) {
  constexpr size_t kGood = 64 << 10;
  constexpr size_t kPart = 4096;
  void* const pages = ::mmap(nullptr, 2 * kGood, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* const edge = static_cast<std::byte*>(pages) + kGood;
  ASSERT_EQ(::mprotect(edge, kGood, PROT_NONE), 0);
  {
    const auto receiver = start<RecvComm>();
    const ReceiveBuffer posted{edge - kPart, 2 * kPart, 7, &memory_};
    Request* request = receiver->receive({&posted, 1});
    write(lane_, tcp::SliceFrame{0, 0, 2 * kPart, 1}, 2 * kPart);
    readStopsAt = kPart;
    EXPECT_THAT(failureOf([&] { return receiver->test(*request, nullptr); }), HasSubstr("Bad address"));
  }
  ::munmap(pages, 2 * kGood);
}

// A dialer in virtual time, and a listener that the test plays.
class TcpDialer : public ::testing::Test, Clock {
 protected:
  Time now() const override { return now_; }

  StreamPath pathFrom(const char* address) const { return {{"lo", Address::parse(address)}, listener_.localAddress()}; }

  Task<Dialer::Winner> dial(std::vector<StreamPath> paths) { return dialer_.reach(std::move(paths), 60s, greeting_); }

  template <typename Reached>
  bool runUntil(Reached reached) {
    for (int round = 0; round < 5000; ++round, std::this_thread::sleep_for(1ms)) {
      loop_.step();
      if (reached()) return true;
    }
    return false;
  }

  Time now_{1h};
  const Time never_ = Time::max();
  std::vector<std::string> warnings_;
  const tcp::Socket listener_ = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  Log log_{[this](Severity severity, const std::string& line) {
    if (severity == Severity::kWarning) warnings_.push_back(line);
  }};
  const NcclSettings nccl_{};
  const tcp::SocketOptions options_{};
  EventLoop loop_{*this, EventLoop::Stepped{}};
  Dialer dialer_{options_, nccl_, loop_, log_};
  const Dialer::Exchange greeting_ = [this](Channel& channel, const StreamPath& /*path*/) {
    return dialer_.greet(channel.socket(), {});
  };
};

TEST_F(TcpDialer, AcceptPassesOverTheErrorOfAClientButNotItsOwn) {
  for (const int code : {ECONNABORTED, EPROTO, ENETDOWN, ENETUNREACH, ENONET, EHOSTDOWN, EHOSTUNREACH}) {
    ofAccept = {1, code};
    EXPECT_EQ(errorOf([&] { EXPECT_FALSE(listener_.accept()); }), "(no error)") << code;
  }
  ofAccept = {1, EMFILE};
  EXPECT_THAT(errorOf([&] { listener_.accept(); }), HasSubstr("accept a connection"));
}

TEST_F(TcpDialer, ThatWasStarvedUntilThePeerGaveUpDialsAgain) {
  auto opening = dial({pathFrom("127.0.0.1")});
  ASSERT_TRUE(turnsReadable(listener_));
  const tcp::Socket first = listener_.accept().value();
  hangUp(first.descriptor());
  for (int round = 0; round < 5000 && first.unacknowledged() != 0; ++round) std::this_thread::sleep_for(1ms);
  now_ += 10min;

  std::optional<tcp::Socket> second;
  ASSERT_TRUE(runUntil([&] { return opening.done() || (second = listener_.accept()); }));
  ASSERT_TRUE(second) << errorOf([&] { opening.result(); });
  const HelloReply reply{.admitted = 1};
  second->send(std::as_bytes(std::span(&reply, 1)));
  ASSERT_TRUE(runUntil([&] { return opening.done(); }));
  EXPECT_EQ(opening.result().socket.localAddress().port, second->peerAddress().port);
}

// The pauses pass only as the test moves the clock, so a dialer that slept through them would get nowhere.
class NoRouteToHost : public TcpDialer {
 protected:
  ~NoRouteToHost() override { ofConnect = {}; }

  // Returns "admitted", or the dialer's error.
  template <typename Dialing>
  std::string outcomeOf(Dialing dialing) {
    std::optional<tcp::Socket> accepted;
    const bool ended = runUntil([&] {
      if (ofConnect.count != 0) now_ += 50ms;
      if (!accepted && (accepted = listener_.accept())) {
        const HelloReply reply{.admitted = 1};
        accepted->send(std::as_bytes(std::span(&reply, 1)));
      }
      if (ofConnect.count == 0 && !accepted) now_ += 10ms;
      return dialing.done();
    });
    const std::string error = ended ? errorOf([&] { dialing.result(); }) : "it hangs";
    return error == "(no error)" ? "admitted" : error;
  }

  std::string dialFirstStream() { return outcomeOf(dial({path_})); }

  const StreamPath path_{{"lo"}, listener_.localAddress()};
};

TEST_F(NoRouteToHost, IsRetried) {
  ofConnect = {10, EHOSTUNREACH};
  EXPECT_EQ(dialFirstStream(), "admitted");
}

TEST_F(NoRouteToHost, EndsInAnErrorWithinTheTimeout) {
  ofConnect = {1000, EHOSTUNREACH};
  const Time start = now_;
  EXPECT_THAT(dialFirstStream(), AllOf(HasSubstr("127.0.0.1"), HasSubstr("No route to host")));
  EXPECT_LE(1000 - ofConnect.count, 1 + nccl_.socketRetries);
  EXPECT_GT(now_ - start, 50s);
  EXPECT_LT(now_ - start, 61s);
}

// Path 0 is dead, and the peer is busy on the others.
TEST_F(TcpDialer, HedgesSoonAfterSilenceButSlowlyForABusyPeerAndRemembersWhatWasSilent) {
  std::vector<StreamPath> paths;
  for (uint16_t port = 0; port < 4; ++port) paths.push_back({{}, {*Address::parse(text("127.0.1.{}", port)), port}});
  std::vector<int> tried;
  bool answers = false;
  const auto wait = [](EventLoop& loop, const bool& until) -> Task<tcp::Socket> {
    co_await loop.until(until, Time::max());
    co_return tcp::Socket();
  };
  const bool never = false;
  const Dialer::Attempt attempt = [&](const StreamPath& path, bool& reached) {
    tried.push_back(path.peer.port);
    reached = path.peer.port != 0;
    return wait(loop_, reached ? answers : never);
  };
  const auto pass = [&](Duration time) {
    now_ += time;
    loop_.step();
  };

  auto first = dialer_.race(paths, attempt);
  pass(kHedgeDelay - 1ms);
  EXPECT_THAT(tried, ElementsAre(0));
  pass(1ms);
  EXPECT_THAT(tried, ElementsAre(0, 1, 2, 3));
  answers = true;
  pass({});
  EXPECT_EQ(first.result().path.peer.port, 1);

  tried.clear();
  answers = false;
  const auto second = dialer_.race(paths, attempt);
  pass(kBusyHedgeDelay - 1ms);
  EXPECT_THAT(tried, ElementsAre(1));
  pass(1ms);
  pass(2 * kBusyHedgeDelay);
  EXPECT_THAT(tried, ElementsAre(1, 2));
}

TEST_F(TcpDialer, WarnsOnceIfItMayNotBindToAnInterfaceThatTheKernelWouldNotChoose) {
  const auto connectFrom = [&](const char* address) {
    ofBinding = {1, EPERM};
    auto connecting = dialer_.connect(pathFrom(address), never_);
    ofBinding = {};
    ASSERT_TRUE(runUntil([&] { return connecting.done(); }));
    EXPECT_EQ(connecting.result().localAddress().address.toString(), address);
  };
  connectFrom("127.0.0.1");
  EXPECT_THAT(warnings_, IsEmpty());
  for (int i = 0; i < 2; ++i) connectFrom("127.0.0.2");
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr(" lo"), HasSubstr("not permitted"), HasSubstr("CAP_NET_RAW"))));
}

}  // namespace
}  // namespace braid::test
