// Sizes, matching and requests.
#include <algorithm>
#include <numeric>

#include "harness/payload.h"
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

// Too large to leave before its receive is posted, on any transport.
constexpr size_t kLarge = 64 * kKiB;

SUITE_ON(Sizes, allFabrics());

TEST_P(Sizes, AroundEveryBoundary) {
  std::vector<size_t> sizes;
  for (const size_t edge : {size_t{1}, size_t{128}, size_t{256}, 4 * kKiB, 8 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  sizes.push_back(2 * kMiB + 129);
  Plan plan = singles(sizes);
  plan.window = 2;
  run(sending(first(), plan), receiving(second(), plan));
}

TEST_P(Sizes, ShortEmptyOddAndUnaligned) {
  Plan plan;
  for (const size_t size : {0, 1, 7, 127, 4099, 16'385, 100'003}) {
    for (const size_t spare : {0, 1, 200'000}) {
      for (const size_t misalignment : {0, 1, 13}) plan.groups.push_back({{size, 0, spare, misalignment}});
    }
  }
  run(first(), looping(plan));
}

TEST(Gibibyte, IsOneMessage) {
  if (kSanitized) GTEST_SKIP() << "2 GiB of buffers cost too much time and shadow memory under a sanitizer";
  Plan plan = singles({1024 * kMiB});
  plan.patience = 4 * kPatience;  // the harness sees no progress within a message
  for (const HostSpec& spec : {tcpHost(), simulatedHost()}) run(spec, looping(plan));
}

TEST_P(Sizes, MoreSlicesThanALaneHolds) {
  if (rig == Rig::kSoftRoce) GTEST_SKIP() << "72 MiB take an emulated CPU too long";
  run(first().with({{"BRAID_LANES", "1"}, {"BRAID_BORROW", "off"}}), looping(singles({72 * kMiB + 5, 3})));
}

TEST_P(Sizes, AnOversizedMessageIsAnErrorAndOverrunsNothing) {
  run(first(), [] {
    Net net;
    for (const size_t capacity : {size_t{0}, size_t{100}, kLarge}) {
      SCOPED_TRACE(capacity);
      const Loop loop = connectLoop(net);
      const Buffer out(loop.sender, capacity + 1);
      const Buffer in(loop.receiver, capacity + 1);
      fill(out, 0);
      blank(in);
      const auto overflow = [&] {
        Request receive = loop.receiver.receive(in.first(capacity));
        loop.sender.send(out);
        receive.wait();
      };
      EXPECT_EQ(resultOf(overflow), ncclInvalidUsage);
      EXPECT_TRUE(isBlank(in.part(capacity, 1)));
      EXPECT_TRUE(host::log().warns({std::to_string(capacity + 1), std::to_string(capacity)}));
    }
  });
}

SUITE_ON(Matching, allFabrics());

TEST_P(Matching, GroupsOfOneToEightInAnyTagOrder) {
  std::minstd_rand random;
  Plan plan{.seed = 1};
  std::vector<int> tags{0, 1, 2, 3, 7, 255, 65'536, INT32_MAX};
  for (size_t round = 0; round < size_t{4} * kMaxRecvs; ++round) {
    std::shuffle(tags.begin(), tags.end(), random);
    Group& group = plan.groups.emplace_back();
    for (size_t i = 0; i <= round % kMaxRecvs; ++i) group.push_back({(round + i) % 3 * 10'000 + i, tags[i]});
  }
  run(sending(first(), plan), receiving(second(), plan));
}

TEST_P(Matching, ATagThatRepeatsInAGroupFillsItsBuffersInOrder) {
  run(first(), looping({.groups = {{{10, 4}, {kLarge, 4}, {20, 5}, {30, 4}}, {{40, 4}, {50, 4}}}}));
}

TEST_P(Matching, AGroupOfNoneOrOfNineIsAnError) {
  run(first(), [] {
    Net net;
    for (const size_t count : {0, kMaxRecvs + 1}) {
      const Loop loop = connectLoop(net);
      const Buffer in(loop.receiver, 8);
      EXPECT_NE(resultOf([&] { loop.receiver.receive(std::vector(count, Slot{in})); }), ncclSuccess);
    }
  });
}

// A loop with a buffer at each end for each of a few numbered messages.
class Bench {
 public:
  static constexpr size_t kRoom = 128 * kKiB;

  explicit Bench(size_t messages) : out_(loop.sender, messages * kRoom), in_(loop.receiver, messages * kRoom) {
    for (size_t message = 0; message < messages; ++message) fill(source(message, kRoom), message);
  }

  Span source(size_t message, size_t size) const { return out_.part(message * kRoom, size); }
  Span target(size_t message, size_t size = kRoom) const { return in_.part(message * kRoom, size); }
  testing::AssertionResult arrived(size_t message, size_t size) const { return holds(target(message, size), message); }

  Net net;
  const Loop loop = connectLoop(net);

 private:
  Buffer out_;
  Buffer in_;
};

TEST_P(Matching, ALateTagHoldsNoOtherBack) {
  run(first(), [] {
    constexpr int kLate = 9;
    const Bench bench(5);
    const auto& [sender, receiver] = bench.loop;
    Request group =
        receiver.receive({{bench.target(0), 0}, {bench.target(1), kLate}, {bench.target(2), 2}, {bench.target(3), 3}});
    Request next = receiver.receive({Slot{bench.target(4), 0}});
    std::vector<Request> sends{sender.send(bench.source(3, Bench::kRoom), 3), sender.send(bench.source(0, 0), 0),
                               sender.send(bench.source(2, 1), 2), sender.send(bench.source(4, kLarge), 0)};
    waitAll({&sends[0], &sends[1], &sends[2], &sends[3], &next});
    EXPECT_TRUE(bench.arrived(4, kLarge));
    keepPolling([&] { ASSERT_FALSE(group.test()) << "the group completed without its late tag"; });

    Request late = sender.send(bench.source(1, 77), kLate);
    waitAll({&late, &group});
    EXPECT_EQ(group.sizes(), (std::vector<int>{0, 77, 1, Bench::kRoom}));
    for (size_t message = 0; message < 4; ++message) EXPECT_TRUE(bench.arrived(message, group.sizes()[message]));
  });
}

TEST_P(Matching, ATagsNextSendMayBeOfferedEarly) {
  for (const size_t size : {size_t{200}, kLarge}) {
    run(first(), [size] {
      const Bench bench(3);
      const Sender& sender = bench.loop.sender;
      Request group = bench.loop.receiver.receive({{bench.target(0), 0}, {bench.target(1), 1}});
      Request firstOfTag = sender.send(bench.source(0, size), 0);
      std::optional<Request> early;  // the plugin may decline it or queue it
      keepPolling([&] {
        if (!early) early = sender.trySend(bench.source(2, size + 1), 0);
        ASSERT_FALSE(group.test()) << "the early send filled another tag's buffer";
      });
      Request otherTag = sender.send(bench.source(1, size + 2), 1);
      waitAll({&firstOfTag, &otherTag, &group});

      Request next = bench.loop.receiver.receive(bench.target(2));
      if (!early) early = sender.send(bench.source(2, size + 1), 0);
      waitAll({&*early, &next});
      EXPECT_TRUE(bench.arrived(0, size));
      EXPECT_TRUE(bench.arrived(1, size + 2));
      EXPECT_TRUE(bench.arrived(2, size + 1));
    });
  }
}

TEST_P(Matching, SmallAndLargeKeepTheirOrderWhenSendsComeFirst) {
  run(first(), [] {
    Plan plan{.window = NCCL_NET_MAX_REQUESTS};
    for (size_t i = 0; i < 96; ++i)
      plan.groups.push_back({{i % 24 == 23 ? 3 * kLarge : i % 7 * 2500, 0, i % 2 * kLarge}});
    Net net;
    const Loop loop = connectLoop(net);
    SendPump out(loop.sender, plan);
    ReceivePump in(loop.receiver, plan);
    keepPolling([&] { out.step(); });
    EXPECT_FALSE(out.finished());
    finish({&out, &in});
  });
}

TEST_P(Matching, RandomSizesTagsAndOrders) {
  // --gtest_random_seed=N, with --gtest_repeat if wanted, tries other plans.
  const unsigned base = testing::GTEST_FLAG(random_seed) == 0 ? 0 : testing::UnitTest::GetInstance()->random_seed();
  for (unsigned seed = 3 * base + 1; seed <= 3 * base + 3; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    const auto anySize = [&] { return random() % (size_t{1} << random() % 19); };
    Plan plan{.window = size_t{2} << seed % 3 * 2, .seed = seed};
    std::vector<int> tags(12);
    std::iota(tags.begin(), tags.end(), 0);
    for (int i = 0; i < affordable(200); ++i) {
      std::shuffle(tags.begin(), tags.end(), random);
      Group& group = plan.groups.emplace_back(1 + random() % kMaxRecvs);
      for (size_t j = 0; j < group.size(); ++j) group[j] = {anySize(), tags[j], anySize() / 4, random() % 64};
    }
    run(sending(first(), plan), receiving(second(), plan));
  }
}

SUITE_ON(Requests, allFabrics());

TEST_P(Requests, ThirtyTwoGroupsOfEightAreInFlightAndFinishInAnyOrder) {
  run(first(), [] {
    constexpr size_t kMessages = size_t{NCCL_NET_MAX_REQUESTS} * kMaxRecvs;
    constexpr size_t kRoom = 20 * kKiB;
    const auto part = [](const Span& whole, size_t message) {
      return whole.part(message * kRoom, kRoom >> message % 3 * 4);
    };
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer out(loop.sender, kMessages * kRoom);
    const Buffer in(loop.receiver, kMessages * kRoom);
    std::deque<Request> requests;
    std::vector<Slot> group;
    for (size_t message = 0; message < kMessages; ++message) {
      fill(part(out, message), message);
      group.push_back({part(in, message), static_cast<int>(message % kMaxRecvs)});
      if (group.size() == kMaxRecvs) requests.push_back(loop.receiver.receive(std::exchange(group, {})));
    }
    for (size_t message = 0; message < kMessages; ++message) {
      requests.push_back(loop.sender.send(part(out, message), static_cast<int>(message % kMaxRecvs)));
    }
    // The newest of each end, until both are done, and so on back to the oldest.
    for (size_t receive = NCCL_NET_MAX_REQUESTS; receive-- > 0;) {
      std::vector<Request*> newest{&requests[receive]};
      for (size_t i = 0; i < kMaxRecvs; ++i)
        newest.push_back(&requests[NCCL_NET_MAX_REQUESTS + receive * kMaxRecvs + i]);
      waitAll(newest);
    }
    for (size_t message = 0; message < kMessages; ++message) ASSERT_TRUE(holds(part(in, message), message));
  });
}

// On a shared comm one rank's request may stay untested while others come. They may be declined, but not take its
// place.
TEST_P(Requests, AnUntestedRequestKeepsItsPlace) {
  run(first(), [] {
    const Bench bench(1);
    Request receive = bench.loop.receiver.receive({Slot{bench.target(0), 5}});
    Request send = bench.loop.sender.send(bench.source(0, kLarge), 5);
    SendPump out(bench.loop.sender, stream(300, 40));
    ReceivePump in(bench.loop.receiver, stream(300, 40));
    keepPolling([&] {
      while (out.step() || in.step()) continue;
    });
    waitAll({&send, &receive});
    finish({&out, &in});
    EXPECT_EQ(receive.sizes(), std::vector<int>{kLarge});
    EXPECT_TRUE(bench.arrived(0, kLarge));
  });
}

TEST_P(Requests, RingsWrapOverThousandsOfMessagesInReusedBuffers) {
  Plan plan{.window = NCCL_NET_MAX_REQUESTS};
  for (int i = 0; i < affordable(5000); ++i) plan.groups.push_back({{i % 50 == 0 ? kLarge : i % 300, i % 3}});
  run(sending(first(), plan), receiving(second(), plan));
}

TEST_P(Requests, OneEndAtATimeIsPolled) {
  run(first(), [] {
    Plan plan;
    for (size_t i = 0; i < 24; ++i) plan.groups.push_back({{i % 3 == 0 ? 4 * kLarge : i}});
    Net net;
    const Loop loop = connectLoop(net);
    SendPump out(loop.sender, plan);
    ReceivePump in(loop.receiver, plan);
    waitFor("ends that take turns", [&] {
      keepPolling([&] { out.step(); }, milliseconds(10));
      keepPolling([&] { in.step(); }, milliseconds(10));
      return out.finished() && in.finished();
    });
  });
}

// NCCL makes no call on an idle comm, so neither end may owe the other anything after its last completion.
TEST_P(Requests, AnEndThatHasFinishedNeedsNoMoreCalls) {
  const Plan plan = singles({10, 0, kMiB, kMiB, 10});
  const Script sender = [&] {
    Net net;
    const Sender comm = connectToPeer(net);
    sendAll(comm, plan);
    host::meet();
  };
  const Script receiver = [&] {
    Net net;
    const Receiver comm = acceptPeer(net);
    receiveAll(comm, plan);
    host::meet();
  };
  run({first(), sender}, {second(), receiver});
}

TEST_P(Requests, AReceiveWithOptionalCompletionStillCompletes) {
  Plan plan = singles({0, 16, 128, 16 * kKiB, kLarge, 8});
  plan.completion = Completion::kOptional;
  run(first(), looping(plan));
}

TEST_P(Requests, AFlushOfHostMemoryFinishes) {
  run(first(), [] {
    const Bench bench(1);
    Request receive = bench.loop.receiver.receive(bench.target(0));
    Request send = bench.loop.sender.send(bench.source(0, kLarge));
    waitAll({&send, &receive});
    bench.loop.receiver.flush(bench.target(0, 0));
    bench.loop.receiver.flush(bench.target(0, kLarge));
    EXPECT_TRUE(bench.arrived(0, kLarge));
  });
}

}  // namespace
}  // namespace braid::contract
