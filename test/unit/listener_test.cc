// The limits on streams that have not shown a secret. The engines have no threads, and time stands still unless moved.
#include <poll.h>
#include <sys/resource.h>

#include "expect_error.h"
#include "net/engine.h"

namespace braid::test {
namespace {

class PendingStreams : public ::testing::Test, protected Clock {
 protected:
  static constexpr size_t kPlaces = 32;

  PendingStreams() {
    rlimit usual{};
    ::getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit low{4 * kPlaces, usual.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &low);
    listening_ = makeEngine();
    ::setrlimit(RLIMIT_NOFILE, &usual);
    listener_ = listening_->listen(/*client=*/0, 0, handle_);
  }

  Time now() const override { return now_; }

  std::unique_ptr<Engine> makeEngine() {
    const Environment loopback({{"NCCL_SOCKET_IFNAME", "lo"}, {"BRAID_TRANSPORT", "tcp"}, {"BRAID_TCP_WORKERS", "0"}});
    return std::make_unique<Engine>(
        loopback, [](Severity /*severity*/, const std::string& /*line*/) {}, static_cast<Clock&>(*this),
        EventLoop::Stepped{});
  }

  static bool becomes(const tcp::Socket& socket, short events, int milliseconds) {
    pollfd state{socket.fd(), events, 0};
    return ::poll(&state, 1, milliseconds) == 1;
  }

  void addPending(size_t count, std::string_view words = "") {
    for (size_t i = 0; i < count; ++i) {
      const auto& socket = pending_.emplace_back(tcp::Socket::connect({}, Handle::load(handle_).addresses[0], {}));
      ASSERT_TRUE(becomes(socket, POLLOUT, 5000));
      socket.send(std::as_bytes(std::span(words)));
    }
  }

  template <typename Reached>
  bool stepUntil(Reached reached) {
    for (int round = 0; round < 5000; ++round) {
      listening_->step();
      if (reached()) return true;
      ::poll(nullptr, 0, 1);
    }
    return false;
  }

  bool isDropped(size_t stream) const { return becomes(pending_[stream], POLLRDHUP, 0); }

  bool peerConnects() {
    bool dialled = false;
    return stepUntil([&] {
      dialled = dialled || dialling_->connect(/*client=*/0, 0, handle_, -1) != nullptr;
      dialling_->step();
      return listening_->accept(listener_) != nullptr;
    });
  }

  Time now_{std::chrono::hours(1)};
  std::unique_ptr<Engine> listening_;
  const std::unique_ptr<Engine> dialling_ = makeEngine();
  std::array<std::byte, Handle::kBytes> handle_{};
  Engine::ListenerId listener_ = 0;
  std::vector<tcp::Socket> pending_;
};

TEST_F(PendingStreams, PastTheLimitTheOldestGoAtOnceAndThePeerGetsIn) {
  addPending(4 * kPlaces, "B");
  ASSERT_TRUE(stepUntil([&] { return isDropped(3 * kPlaces - 1); }));
  for (size_t i = 0; i < pending_.size(); ++i) EXPECT_EQ(isDropped(i), i < 3 * kPlaces) << i;
  EXPECT_TRUE(peerConnects());
}

TEST_F(PendingStreams, AHelloIsHeardThoughACrowdFollowsIt) {
  const Hello hello{.secret = Handle::load(handle_).secret};
  addPending(1, {reinterpret_cast<const char*>(&hello), sizeof hello});
  addPending(2 * kPlaces);
  ASSERT_TRUE(stepUntil([&] { return isDropped(kPlaces); }));
  HelloReply reply;
  EXPECT_EQ(pending_[0].receive(std::as_writable_bytes(std::span(&reply, 1))), sizeof reply);
  EXPECT_EQ(reply.admitted, 1);
  EXPECT_FALSE(isDropped(0));
}

TEST_F(PendingStreams, APeerThatIsDroppedDialsAgainAtOnce) {
  const tcp::Socket crowded = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  Handle handle{.addresses = {crowded.localAddress()}};
  handle.store(handle_);
  dialling_->connect(/*client=*/0, 0, handle_, -1);
  int dials = 0;
  EXPECT_TRUE(stepUntil([&] {
    dialling_->step();
    dials += crowded.accept() ? 1 : 0;
    return dials == 3;
  }));
}

TEST_F(PendingStreams, HaveOneHellosBytesAndTime) {
  const Hello wrong;
  const std::string hello(reinterpret_cast<const char*>(&wrong), sizeof wrong);
  addPending(1, hello.substr(0, hello.size() - 2));
  addPending(1, hello);
  addPending(1, "GET / HT");
  ASSERT_TRUE(stepUntil([&] { return isDropped(1) && isDropped(2); }));

  now_ += kHelloTimeout - std::chrono::milliseconds(1);
  pending_[0].send(std::as_bytes(std::span("", 1)));  // which buys no time
  listening_->step();
  EXPECT_FALSE(isDropped(0));
  now_ += std::chrono::milliseconds(1);
  EXPECT_TRUE(stepUntil([&] { return isDropped(0); }));
}

}  // namespace
}  // namespace braid::test
