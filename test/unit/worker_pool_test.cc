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
  WorkerPool pool(workers);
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

TEST(WorkerPool, AnExcusedThreadWorksOnlyIfNobodyElseWould) {
  EXPECT_EQ(pumpsByTheCaller(0, /*exempt=*/true), 2);
  EXPECT_EQ(pumpsByTheCaller(1, /*exempt=*/true), 0);
}

}  // namespace
}  // namespace braid::test
