#include "net/staging/staging.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>

#include "../expect_error.h"
#include "fakecuda.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;
using Ticket = gpu::Copies::Ticket;
using Words = std::vector<uint32_t>;

constexpr size_t kKiB = 1024;
constexpr size_t kBuffer = 2560 * kKiB;  // more than the pinned chunks hold
constexpr const char* kLibrary = "libcuda.so.1";

Words randomWords(size_t bytes) {
  static std::minstd_rand random;
  Words words((bytes + 3) / 4);
  std::ranges::generate(words, [] { return random(); });
  return words;
}

template <typename Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(100us);
  }
  return true;
}

void awaitCopy(gpu::Copies& copies, Ticket ticket) {
  EXPECT_TRUE(eventually([&] { return copies.finished(ticket); })) << "ticket " << ticket;
}

class Staging : public ::testing::Test {
 protected:
  void SetUp() override { open(30s); }

  void TearDown() override {
    fakecuda::reset();
    close();
    // A thread that was stuck cleans up late.
    EXPECT_TRUE(eventually([] { return fakecuda::counts().allocations == fakecuda::counts().frees; }));
    fakecuda::release(device);
  }

  void open(std::chrono::nanoseconds patience) {
    close();
    staging = gpu::Staging::make(kLibrary, patience);
    bounce = staging->bounceBuffer({device, kBuffer});
    copies = staging->openCopies();
  }

  void close() {
    copies.reset();
    context.reset();
    bounce.reset();
    staging.reset();
  }

  void upload(const Words& words, size_t size, size_t offset = 0) {
    std::copy_n(std::as_bytes(std::span(words)).data(), size, bounce->of(device + offset));
    awaitCopy(*copies, copies->upload(*bounce, device + offset, size));
  }

  std::string failureOf(Ticket ticket) {
    return errorOf([&] { awaitCopy(*copies, ticket); });
  }

  std::byte* const device = fakecuda::allocate(kBuffer);
  std::unique_ptr<gpu::Staging> staging;
  std::shared_ptr<gpu::BounceBuffer> bounce;
  std::unique_ptr<gpu::Copies> copies;
  gpu::BounceBuffer::Hold context;
};

TEST_F(Staging, CopiesExactlyWhatItIsAsked) {
  for (const size_t size : {size_t{0}, size_t{1}, size_t{127}, 256 * kKiB, 256 * kKiB + 1, kBuffer - 333}) {
    const Words words = randomWords(size);
    Bytes expected(kBuffer);
    std::copy_n(std::as_bytes(std::span(words)).data(), size, expected.data() + 128);
    std::memset(bounce->of(device), 0xff, kBuffer);
    upload(words, size, 128);
    EXPECT_EQ(std::memcmp(fakecuda::view(device), expected.data(), kBuffer), 0) << size;

    std::memset(bounce->of(device), 0, kBuffer);
    fakecuda::view(device)[127] = fakecuda::view(device)[128 + size] = std::byte{1};
    awaitCopy(*copies, copies->download(*bounce, device + 128, size));
    EXPECT_EQ(std::memcmp(bounce->of(device), expected.data(), kBuffer), 0) << size;
    std::memset(fakecuda::view(device), 0, kBuffer);
  }
  EXPECT_THAT(errorOf([&] { copies->upload(*bounce, device + 1, kBuffer); }), HasSubstr("outside"));
}

struct Protocol {
  const char* name;
  bool ll;
  bool ll128;
  uint32_t llFlag;
  uint32_t ll128High;

  Words message(size_t size) const {
    Words words = randomWords(size);
    for (size_t at = 0; at < words.size(); ++at) {
      if (ll && at % 2 == 1) words[at] = llFlag;
      if (ll128 && at % 32 >= 30) words[at] = at % 32 == 30 ? 9 : ll128High;
    }
    return words;
  }
};

// Watches an upload as a kernel of each of the protocols would.
class FlagWatcher {
 public:
  FlagWatcher(const Protocol& protocol, const std::byte* device, const Words& words, size_t size)
      : protocol_(protocol), device_(device), truth_(std::as_bytes(std::span(words)).first(size)) {}

  void stored(const std::byte* where, size_t size) {
    const size_t at = where - device_;
    faults += !inPlace(at, size);
    if (protocol_.ll && at % 8 == 4) faults += !inPlace(at - 4, 4);
    // Half a flag is enough, since the other half may be right already.
    if (protocol_.ll128 && at % 128 >= 120) faults += !inPlace(at / 128 * 128, 120);
  }

  bool inPlace(size_t at, size_t size) const {
    return at + size <= truth_.size() && std::memcmp(seen_ + at, truth_.data() + at, size) == 0;
  }

  size_t faults = 0;

 private:
  const Protocol& protocol_;
  const std::byte* device_;
  const std::byte* seen_ = fakecuda::view(device_);
  std::span<const std::byte> truth_;
};

TEST_F(Staging, StoresNoFlagBeforeItsData) {
  for (const Protocol& protocol : {Protocol{"LL", true, false, 7, 0}, Protocol{"LL at its wrap", true, false, 0, 0},
                                   Protocol{"LL128", false, true, 0, 0}, Protocol{"both", true, true, 7, 7},
                                   Protocol{"both, with zeros", true, true, 0, 0}}) {
    for (const size_t size : {6, 8, 16, 28, 122, 128, 144, 1003, 4096, 65536, 300'000}) {
      if (protocol.ll && protocol.llFlag == 0 && size > 64 * kKiB) continue;
      const Words words = protocol.message(size);
      std::memset(fakecuda::view(device), 0xee, size);
      FlagWatcher watcher(protocol, device, words, size);
      fakecuda::watchStores([&](const std::byte* where, size_t bytes) { watcher.stored(where, bytes); });
      upload(words, size);
      fakecuda::reset();
      EXPECT_EQ(watcher.faults, 0) << protocol.name << ", " << size;
      EXPECT_TRUE(watcher.inPlace(0, size)) << protocol.name << ", " << size;
    }
  }
}

TEST_F(Staging, TakesOnePlainCopyForDataWithoutFlags) {
  constexpr size_t kSize = 128 * kKiB;
  const fakecuda::Counts before = fakecuda::counts();
  upload(randomWords(kSize), kSize);
  upload(Words(kSize / 4), kSize);
  EXPECT_EQ(fakecuda::counts().plainCopies, before.plainCopies + 2);
  EXPECT_EQ(fakecuda::counts().pitchedCopies, before.pitchedCopies);
}

TEST_F(Staging, NeitherAllocatesNorWaitsForTheDeviceOnceItHasAContext) {
  context = bounce->isolate(/*essential=*/false);
  upload(randomWords(kKiB), kKiB);
  const fakecuda::Counts before = fakecuda::counts();
  upload(randomWords(kBuffer), kBuffer);
  awaitCopy(*copies, copies->download(*bounce, device, kBuffer));
  staging->bounceBuffer({device, 1});
  copies.reset();
  bounce.reset();
  const fakecuda::Counts after = fakecuda::counts();
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.frees, before.frees);
  EXPECT_EQ(after.synchronizations, before.synchronizations);
}

TEST_F(Staging, SharesBounceBuffersOfTheSamePagesWhileTheyAreHeld) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  auto first = staging->bounceBuffer({device + page + 5, page});
  EXPECT_EQ(first->devicePages().data(), device + page);
  EXPECT_EQ(first->hostPages().size(), 2 * page);
  EXPECT_EQ(staging->bounceBuffer({device + page, 2 * page}), first);
  EXPECT_NE(staging->bounceBuffer({device + page, page}), first);
  const std::weak_ptr<gpu::BounceBuffer> watched = first;
  first.reset();
  EXPECT_TRUE(watched.expired());
}

TEST_F(Staging, KeepsBounceBuffersUntouchedAndOutOfChildren) {
  unsigned char resident = 1;
  ASSERT_EQ(::mincore(bounce->hostPages().data(), 1, &resident), 0);
  EXPECT_EQ(resident, 0);
  bounce->hostPages().front() = std::byte{1};
  const pid_t child = ::fork();
  // A sanitizer may map something of its own into the child's hole.
  if (child == 0) ::_exit(::mincore(bounce->hostPages().data(), 1, &resident) == 0 && resident != 0 ? 1 : 0);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Staging, KeepsAConnectionsOrderAcrossContextsAndDirections) {
  std::byte* other = fakecuda::allocate(kKiB, 1, fakecuda::Allocator::kMalloc);
  const auto otherBounceBuffer = staging->bounceBuffer({other, kKiB});
  *fakecuda::view(other) = std::byte{5};
  fakecuda::stallStreams(true);
  copies->download(*bounce, device, kKiB);
  copies->download(*otherBounceBuffer, other, kKiB);
  const Ticket last = copies->upload(*otherBounceBuffer, other, kKiB);
  std::this_thread::sleep_for(20ms);
  fakecuda::stallStreams(false);
  awaitCopy(*copies, last);
  EXPECT_EQ(*otherBounceBuffer->of(other), std::byte{5});
  EXPECT_EQ(*fakecuda::view(other), std::byte{5});
  fakecuda::release(other);
}

TEST_F(Staging, ServesConnectionsInTurn) {
  const auto second = staging->openCopies();
  std::atomic<bool> largeEndedFirst = false;
  bool smallEnded = false;
  fakecuda::watchStores([&](const std::byte* where, size_t) {
    smallEnded |= where == device;
    if (where == device + kBuffer - 4 && !smallEnded) largeEndedFirst = true;
  });
  fakecuda::stallStreams(true);
  const Ticket large = copies->upload(*bounce, device + kKiB, kBuffer - kKiB);
  const Ticket small = second->upload(*bounce, device, 4);
  fakecuda::stallStreams(false);
  awaitCopy(*second, small);
  fakecuda::reset();
  awaitCopy(*copies, large);
  EXPECT_FALSE(largeEndedFirst);
}

TEST_F(Staging, ServesManyThreads) {
  constexpr size_t kShare = kBuffer / 4;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([this, index] {
      std::byte* share = device + index * kShare;
      for (int round = 1; round <= 10; ++round) {
        const auto own = staging->bounceBuffer({share, kShare});
        const auto queue = staging->openCopies();
        std::memset(own->of(share), round, kShare);
        awaitCopy(*queue, queue->upload(*own, share, kShare));
        EXPECT_EQ(std::memcmp(fakecuda::view(share), own->of(share), kShare), 0);
        queue->download(*own, share, kShare);  // cancelled at once
      }
    });
  }
}

TEST_F(Staging, ARefusedCopyFailsOnlyItsConnection) {
  upload(randomWords(kKiB), kKiB);
  fakecuda::failNextCopy(fakecuda::Failure::kRefused);
  const Ticket refused = copies->upload(*bounce, device, kBuffer);
  const Ticket next = copies->upload(*bounce, device, kKiB);
  EXPECT_THAT(failureOf(refused), HasSubstr("cannot copy to the GPU: CUDA_ERROR_INVALID_VALUE"));
  EXPECT_THAT(failureOf(next), HasSubstr("CUDA_ERROR_INVALID_VALUE"));
  EXPECT_TRUE(copies->finished(refused - 1));
  copies = staging->openCopies();
  upload(randomWords(kKiB), kKiB);
}

TEST_F(Staging, ReportsACopyThatFaults) {
  fakecuda::failNextCopy(fakecuda::Failure::kFaulted);
  EXPECT_THAT(failureOf(copies->download(*bounce, device, kBuffer)), HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_F(Staging, IdleTimeIsNotBeingStuck) {
  open(500ms);
  upload(randomWords(kKiB), kKiB);
  std::this_thread::sleep_for(600ms);
  fakecuda::stallStreams(true);
  EXPECT_FALSE(copies->finished(copies->upload(*bounce, device, kKiB)));
}

TEST_F(Staging, CancelWaitsForWhatHasBegunAndDropsTheRest) {
  const size_t before = fakecuda::counts().plainCopies;
  fakecuda::stallStreams(true);
  *bounce->of(device) = *bounce->of(device + kBuffer - 1) = std::byte{1};
  const Ticket begun = copies->upload(*bounce, device, 1);
  const Ticket dropped = copies->upload(*bounce, device + kKiB, kBuffer - kKiB);
  ASSERT_TRUE(eventually([&] { return fakecuda::counts().plainCopies > before; }));
  const std::jthread resumer([] {
    std::this_thread::sleep_for(200ms);
    fakecuda::stallStreams(false);
  });
  copies->cancel();
  EXPECT_EQ(*fakecuda::view(device), std::byte{1});
  EXPECT_TRUE(copies->finished(begun));
  upload(randomWords(kKiB), kKiB);
  EXPECT_THAT(failureOf(dropped), HasSubstr("cancelled"));
  EXPECT_EQ(*fakecuda::view(device + kBuffer - 1), std::byte{0});
}

class StuckStaging : public Staging, public ::testing::WithParamInterface<bool> {
 protected:
  static void hold() { GetParam() ? fakecuda::blockCalls(true) : fakecuda::stallStreams(true); }
};

TEST_P(StuckStaging, ReportsTheCauseAndTheFix) {
  open(50ms);
  hold();
  EXPECT_THAT(failureOf(copies->upload(*bounce, device, kKiB)),
              AllOf(HasSubstr("stuck for 0.05 s"), HasSubstr("BRAID_GPUDIRECT=off")));
}

TEST_P(StuckStaging, ClosesWithoutItAndLeavesTheBounceBufferAlone) {
  open(24h);
  const size_t before = fakecuda::counts().plainCopies;
  hold();
  copies->download(*bounce, device, kBuffer);
  ASSERT_TRUE(eventually([&] { return fakecuda::counts().plainCopies + fakecuda::counts().blockedCalls > before; }));
  copies->cancel();
  close();  // TearDown lets the copy end, which faults if it touches the bounce buffer
  EXPECT_GT(fakecuda::counts().allocations, fakecuda::counts().frees) << "the stuck copy's buffers were freed";
}

TEST_P(StuckStaging, HasLandedOnceItsConnectionHasSettled) {
  const size_t before = fakecuda::counts().plainCopies;
  hold();
  *bounce->of(device) = std::byte{1};
  copies->upload(*bounce, device, 1);
  ASSERT_TRUE(eventually([&] { return fakecuda::counts().plainCopies + fakecuda::counts().blockedCalls > before; }));
  copies->cancel();
  ASSERT_EQ(*fakecuda::view(device), std::byte{0});
  const std::jthread kernelEnds([] {
    std::this_thread::sleep_for(100ms);
    fakecuda::reset();
  });
  copies->settle();
  EXPECT_EQ(*fakecuda::view(device), std::byte{1});
}

INSTANTIATE_TEST_SUITE_P(In, StuckStaging, ::testing::Bool(),
                         [](const auto& stuck) { return stuck.param ? "Call" : "Stream"; });

class OwnContext : public Staging {
 protected:
  void expectRoundTrip() {
    const Words words = randomWords(kBuffer);
    upload(words, kBuffer);
    std::memset(bounce->of(device), 0, kBuffer);
    awaitCopy(*copies, copies->download(*bounce, device, kBuffer));
    EXPECT_EQ(std::memcmp(bounce->of(device), words.data(), kBuffer), 0);
  }

  size_t contextsAskedFor() const { return fakecuda::counts().contextsAskedFor - contextsBefore; }

  const size_t contextsBefore = fakecuda::counts().contextsAskedFor;
};

TEST_F(OwnContext, CopiesPassTheProgramsWorkInOneContextThatGoesWithItsLastHolder) {
  const auto held = [] { return fakecuda::counts().allocations - fakecuda::counts().frees; };
  const size_t before = held();
  fakecuda::stallProgram(true);
  context = bounce->isolate(/*essential=*/false);
  auto other = staging->bounceBuffer({device, kKiB})->isolate(/*essential=*/false);
  context.reset();
  expectRoundTrip();
  EXPECT_EQ(contextsAskedFor(), 1);
  fakecuda::stallProgram(false);
  other.reset();
  EXPECT_TRUE(eventually([&] { return held() == before; }));
  expectRoundTrip();
}

TEST_F(OwnContext, MemoryWithAContextStaysInIt) {
  std::byte* owned = fakecuda::allocate(kKiB, 0, fakecuda::Allocator::kMalloc);
  const auto ownedBounceBuffer = staging->bounceBuffer({owned, kKiB});
  EXPECT_THAT(errorOf([&] { ownedBounceBuffer->isolate(/*essential=*/false); }), HasSubstr("NCCL_CUMEM_ENABLE=1"));
  EXPECT_FALSE(ownedBounceBuffer->isolate(/*essential=*/true));
  awaitCopy(*copies, copies->upload(*ownedBounceBuffer, owned, kKiB));
  EXPECT_EQ(contextsAskedFor(), 0);
  fakecuda::release(owned);
}

TEST_F(OwnContext, IsTakenOutOfScarceMemoryOnlyIfEssential) {
  fakecuda::setFreeBytes(100 * kKiB * kKiB);
  EXPECT_FALSE(bounce->isolate(/*essential=*/true));
  fakecuda::setFreeBytes(kKiB * kKiB * kKiB);
  EXPECT_THAT(errorOf([&] { bounce->isolate(/*essential=*/false); }), HasSubstr("2048 MiB of free GPU memory"));
  EXPECT_EQ(contextsAskedFor(), 0);
  EXPECT_TRUE(bounce->isolate(/*essential=*/true));
}

TEST_F(OwnContext, FallsBackFromAHalfMadeContextWithoutWaitingForTheDevice) {
  const size_t before = fakecuda::counts().synchronizations;
  fakecuda::refusePinning(true);
  EXPECT_FALSE(bounce->isolate(/*essential=*/true));
  EXPECT_EQ(fakecuda::counts().synchronizations, before);
  expectRoundTrip();
}

TEST_F(OwnContext, AStuckCopySaysWhyItHadNoContext) {
  open(50ms);
  fakecuda::refuseContexts(true);
  fakecuda::stallProgram(true);
  EXPECT_FALSE(bounce->isolate(/*essential=*/true));
  EXPECT_THAT(failureOf(copies->upload(*bounce, device, kKiB)),
              HasSubstr("cannot create a CUDA context: CUDA_ERROR_OUT_OF_MEMORY"));
}

TEST_F(Staging, GivesItsPagesBackWithTheirLastHolder) {
  auto first = bounce->holdPages();
  auto second = bounce->holdPages();
  *bounce->of(device) = std::byte{1};
  first.reset();
  EXPECT_EQ(*bounce->of(device), std::byte{1});
  second.reset();
  unsigned char resident = 1;
  ASSERT_EQ(::mincore(bounce->hostPages().data(), 1, &resident), 0);
  EXPECT_EQ(resident, 0);
}

TEST_F(Staging, ExplainsWhatItCannotStage) {
  Bytes host(kKiB);
  EXPECT_THAT(errorOf([&] { staging->bounceBuffer(host); }), HasSubstr("CUDA does not know the memory"));
  const auto missing = gpu::Staging::make("libmissing.so.1");
  missing->openCopies();
  EXPECT_THAT(errorOf([&] { missing->bounceBuffer({device, 1}); }), HasSubstr("has not loaded libmissing.so.1"));
  EXPECT_THAT(errorOf([&] {
                gpu::Staging::make("libc.so.6")->bounceBuffer({device, 1});
              }),
              HasSubstr("update NVIDIA's"));
}

}  // namespace
}  // namespace braid::test
