// An EagerSender and an EagerReceiver, on sockets that break at any time.
#include <poll.h>

#include <random>

#include "expect_error.h"
#include "net/transport/tcp/eager_receiver.h"
#include "net/transport/tcp/eager_sender.h"

namespace braid::test {
namespace {

class EagerStream : public testing::Test {
 protected:
  EagerStream() { reconnect(); }

  // As after a quiesce: the sender stops, and the receiver reads what its kernel has.
  void reconnect(bool receiverReadsAll = true) {
    if (out_.descriptor()) out_.abort();
    if (in_.descriptor() && receiverReadsAll) errorOf([&] { receive(/*all=*/true); });
    out_ = tcp::Socket::connect({}, listener_.localAddress(), {});
    pollfd waiting{listener_.fd(), POLLIN, 0};
    ::poll(&waiting, 1, 5000);
    in_ = listener_.accept().value();
    sender_.restart();
    receiver_.restart();
  }

  static std::byte byteOf(size_t message, size_t at) { return static_cast<std::byte>(message * 31 + at % 251); }

  void add(size_t bytes) {
    std::vector<std::byte>& payload = sources_.emplace_back(bytes);
    for (size_t at = 0; at < bytes; ++at) payload[at] = byteOf(sources_.size() - 1, at);
    sender_.add({.length = static_cast<uint32_t>(bytes)}, payload);
  }

  // The caller reuses each buffer as soon as it may.
  void send() {
    sender_.write(out_);
    sender_.finish(out_);
    for (; reused_ != sources_.size() - sender_.unfinished(); ++reused_)
      std::ranges::fill(sources_[reused_], std::byte{0xee});
  }

  void post() {
    PostedBuffers::Slot& slot = posted_.slots[posted_.next % kMaxMessages];
    slot.memory = &memory_;
    slot.capacity = kLargest;
    slot.claimed = false;
    slot.hostAddress = reinterpret_cast<uintptr_t>(targets_.emplace_back(kLargest).data());
    slot.sequenceAndCapacity = posted_.next++ << 32 | kLargest;
  }

  void receive(bool all = false) { receiver_.poll(&in_, all, completions_); }

  void check() {
    for (const Completion& message : std::exchange(completions_, {})) {
      const size_t number = posted_.oldest++;
      ASSERT_EQ(message.buffer, number % kMaxMessages);
      ASSERT_EQ(message.count, sources_[number].size());
      for (size_t at = 0; at < message.count; ++at) ASSERT_EQ(targets_[number][at], byteOf(number, at)) << number;
    }
  }

  static constexpr uint32_t kLargest = 300 << 10;
  const tcp::Socket listener_ = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  tcp::Socket out_;
  tcp::Socket in_;
  Memory memory_;
  PostedBuffers posted_;
  tcp::EagerSender sender_;
  tcp::EagerReceiver receiver_{posted_};
  Completions completions_;
  std::vector<std::vector<std::byte>> sources_;
  std::vector<std::vector<std::byte>> targets_;
  size_t reused_ = 0;
};

TEST_F(EagerStream, DeliversEachMessageOnceThoughItsSocketsBreakAtAnyTime) {
  constexpr size_t kMessages = 400;
  std::mt19937 random(1);
  const auto oneIn = [&](unsigned count) { return random() % count == 0; };
  for (int step = 0; posted_.oldest != kMessages && !HasFailure(); ++step) {
    ASSERT_LT(step, 10'000'000) << "it hangs";
    while (sources_.size() != kMessages && sender_.hasRoom() && oneIn(2)) add(random() % (kLargest >> random() % 12));
    if (oneIn(2)) send();
    if (posted_.next != kMessages && posted_.next - posted_.oldest < 4 && oneIn(3)) post();
    if (oneIn(3)) receive();
    if (oneIn(4)) sender_.onPlaced(receiver_.placed());
    if (oneIn(25)) reconnect();
    check();
  }
}

TEST_F(EagerStream, AMessageStaysInTheKernelUntilABufferWaits) {
  add(100);
  send();
  EXPECT_EQ(receiver_.poll(&in_, /*all=*/false, completions_), 0);
  post();
  EXPECT_EQ(receiver_.poll(&in_, /*all=*/false, completions_), sizeof(tcp::EagerFrame) + 100);
  check();
  EXPECT_EQ(posted_.oldest, 1);
}

// As behind a proxy, which acknowledges for the peer.
TEST_F(EagerStream, BytesThatWereAcknowledgedAndLostAreAnError) {
  add(40 << 10);
  while (!sender_.isAcknowledged()) {
    send();
    sender_.checkAcknowledged(out_);
  }
  reconnect(/*receiverReadsAll=*/false);
  add(8);
  send();
  EXPECT_THAT(errorOf([&] { receive(); }), HasSubstr("were acknowledged and never came"));
}

}  // namespace
}  // namespace braid::test
