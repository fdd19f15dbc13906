// Which threads pump a stream.
#include "net/transport/tcp/worker_pool.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <list>
#include <semaphore>

namespace braid::test {
namespace {

using tcp::WorkerPool;

// Its descriptor is always writable, so joining the pool makes one event.
template <typename Pump>
class Member final : WorkerPool::Job {
 public:
  Member(WorkerPool& pool, Pump pump) : pump_(pump), registration(pool, *this, fd_.get()) {}

 private:
  void pump(uint32_t /*events*/) noexcept override { pump_(); }

  const Descriptor fd_{::eventfd(0, EFD_CLOEXEC)};
  Pump pump_;

 public:
  WorkerPool::Registration registration;
};

// How often a stream is pumped by one assist() and one runInline(), while every worker is held up.
int pumpsByTheCaller(int workers, bool exempt = false) {
  Log log([](Severity /*severity*/, const std::string& /*line*/) {});
  const SteadyClock clock;
  WorkerPool pool(workers, clock, log);
  if (exempt) pool.exempt(std::this_thread::get_id());
  std::counting_semaphore<> entered(0);
  std::counting_semaphore<> released(0);
  const auto holdUp = [&] {
    entered.release();
    released.acquire();
  };
  std::list<Member<decltype(holdUp)>> blockers;
  for (int i = 0; i < workers; ++i) {
    blockers.emplace_back(pool, holdUp);
    entered.acquire();
  }

  std::atomic<int> pumps = 0;
  Member waiting(pool, [&] { ++pumps; });
  pool.assist();
  waiting.registration.runInline();
  const int counted = pumps;
  released.release(workers);
  return counted;
}

TEST(WorkerPool, ACallerSharesTheWorkOfFewWorkersOnly) {
  EXPECT_EQ(pumpsByTheCaller(0), 2);
  EXPECT_EQ(pumpsByTheCaller(2), 2);
  EXPECT_EQ(pumpsByTheCaller(3), 0);
}

class Load : public testing::Test, public Clock {
 protected:
  Time now() const override { return now_; }
  Duration runningTime() const override { return now_.time_since_epoch() - withoutCore_; }

  // For some time, each message takes so many microseconds of each kind.
  void run(int onPayload, int onOtherWork, int idle, int forTheGpu = 0, int rounds = 300) {
    const auto pass = [&](int microseconds) {
      return std::exchange(now_, now_ + std::chrono::microseconds(microseconds));
    };
    for (int round = 0; round < rounds; ++round) {
      meter_.onSending(true);
      pass(onOtherWork);
      meter_.onIdlePoll();
      pass(idle);
      withoutCore_ += std::chrono::microseconds(losesItsCore_ ? idle : 0);
      meter_.onIdlePoll();
      meter_.onWork(pass(onPayload));
      meter_.onSending(false);
      pass(forTheGpu);
    }
  }

  Time now_{};
  Duration withoutCore_{};
  bool losesItsCore_ = false;  // whenever it is idle
  tcp::LoadMeter meter_{*this};
};

TEST_F(Load, CountsOnlyTheTimeThatPayloadIsInFlight) {
  run(95, 0, 5, /*forTheGpu=*/1000);
  EXPECT_NEAR(meter_.load(), 0.95, 0.01);
  EXPECT_TRUE(meter_.needsWorkers());
}

TEST_F(Load, TakesNeitherALatePeerNorALostCoreForASlowWire) {
  meter_.onAlone();
  run(90, 0, 10);
  run(10, 0, 990, 0, /*rounds=*/30);
  EXPECT_GT(meter_.load(), 0.5);
  run(10, 0, 990);
  EXPECT_LT(meter_.load(), 0.1);
  losesItsCore_ = true;
  run(90, 10, 900);
  EXPECT_NEAR(meter_.load(), 0.9, 0.01);
}

TEST_F(Load, SparesTheWorkersUntilTheCallerHasLittleTimeLeft) {
  run(25, 20, 55);
  EXPECT_FALSE(meter_.needsWorkers());
  run(40, 20, 40);
  EXPECT_TRUE(meter_.needsWorkers());
}

TEST(WorkerPool, LeavesAllToTheCallerWhileTheWireIsTheLimit) {
  Log log([](Severity /*severity*/, const std::string& /*line*/) {});
  const SteadyClock clock;
  WorkerPool pool(3, clock, log);
  const auto sendFor = [&](bool working) {
    const Time start = clock.now();
    pool.onSending(true);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    pool.onWork(working ? start : clock.now());
    pool.onSending(false);
  };
  std::counting_semaphore<> pumped(0);
  std::atomic<std::thread::id> pumpedBy;
  const auto pump = [&] {
    pumpedBy = std::this_thread::get_id();
    pumped.release();
  };
  sendFor(/*working=*/false);
  Member first(pool, pump);  // the workers start with this, and fall asleep
  first.registration.kick();
  ASSERT_TRUE(pumped.try_acquire());
  EXPECT_EQ(pumpedBy, std::this_thread::get_id());

  // The caller's own work, as on eager messages, must wake them for streams that nobody kicks.
  sendFor(/*working=*/true);
  const Member second(pool, pump);
  EXPECT_TRUE(pumped.try_acquire_for(std::chrono::seconds(10)));
}

TEST(WorkerPool, AnExcusedThreadWorksOnlyIfNobodyElseWould) {
  EXPECT_EQ(pumpsByTheCaller(0, /*exempt=*/true), 2);
  EXPECT_EQ(pumpsByTheCaller(1, /*exempt=*/true), 0);
}

}  // namespace
}  // namespace braid::test
