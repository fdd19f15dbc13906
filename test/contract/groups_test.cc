// Several processes that send to one, which admits them by credit.
#include <algorithm>
#include <thread>

#include "harness/payload.h"
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

SUITE_ON(Groups, allFabrics());

HostSpec withGroups(const HostSpec& spec, const char* groups = "1") { return spec.with({{"BRAID_GROUPS", groups}}); }

// Grouped and oversized receives, for messages from empty to several grants long.
Plan randomPlan(unsigned seed, size_t groups) {
  std::mt19937 random(seed);
  Plan plan{.window = 1 + random() % 8, .seed = seed};
  while (plan.groups.size() < groups) {
    Group& group = plan.groups.emplace_back(random() % 3 == 0 ? 2 + random() % 3 : 1);
    int tag = 0;
    for (Message& message : group) {
      const size_t bound = std::array<size_t, 5>{1, 100, 32 * kKiB, 160 * kKiB, 600 * kKiB}[random() % 5];
      message = {random() % bound, tag++, random() % 4 == 0 ? 64 * kKiB : 0, random() % 8};
    }
  }
  return plan;
}

// The receiver's part, with a connection from each of two senders. It is turned to the first of them.
using Intake = std::function<void(Receiver&, Receiver&)>;

// A third sender has a buffer posted for it from the start, and sends only after all the rest. So neither of the two is
// ever alone, and pregranted. Returns the logs of the receiver, the two and the third.
std::vector<Log> gather(const HostSpec& spec, const Intake& intake, const Host& one, const Host& other) {
  constexpr size_t kLateBytes = 200 * kKiB;
  const Script receiver = [&] {
    Net net;
    const auto acceptFrom = [&](size_t sender) {
      host::turnTo(sender);
      return acceptPeer(net);
    };
    const Receiver late = acceptFrom(3);
    const Buffer in(late, kLateBytes);
    Request awaited = late.receive(in);
    Receiver fromOther = acceptFrom(2);
    Receiver fromOne = acceptFrom(1);
    intake(fromOne, fromOther);

    EXPECT_FALSE(awaited.test());
    host::turnTo(3);
    host::meet();
    awaited.wait();
    EXPECT_TRUE(holds(in, 0));
  };
  const Script latecomer = [] {
    Net net;
    const Sender comm = connectToPeer(net);
    host::meet();
    sendAll(comm, singles({kLateBytes}));
  };
  return run({{spec, receiver}, one, other, {one.spec, latecomer}});
}

void gatherMixedSizes(const HostSpec& receiver, const HostSpec& senders) {
  const std::array plans{randomPlan(1, affordable(20)), randomPlan(2, affordable(20))};
  const Intake intake = [&](Receiver& one, Receiver& other) {
    ReceivePump fromOne(one, plans[0]);
    ReceivePump fromOther(other, plans[1]);
    finish({&fromOne, &fromOther});
  };
  for (const Log& log : gather(receiver, intake, sending(senders, plans[0]), sending(senders, plans[1]))) {
    EXPECT_TRUE(log.hasNoWarning());
  }
}

TEST_P(Groups, MixedSizesArriveWhileAnotherPeerSendsNothing) {
  gatherMixedSizes(withGroups(second()), withGroups(first()));
}

TEST_P(Groups, MayBeOffAtEitherEnd) {
  gatherMixedSizes(withGroups(second()), withGroups(first(), "off"));
  gatherMixedSizes(withGroups(second(), "off"), withGroups(first()));
}

// One window of messages, each of which takes more than one grant.
Plan burst() { return stream(4, 200 * kKiB); }

TEST_P(Groups, SendsCompleteThoughTheReceiverMakesNoFurtherCall) {
  const Intake intake = [](Receiver& one, Receiver& other) {
    ReceivePump fromOne(one, burst());
    ReceivePump fromOther(other, burst());
    fromOne.step();
    fromOther.step();
    for (const size_t sender : {1, 2}) {
      host::turnTo(sender);
      host::meet();
    }
    finish({&fromOne, &fromOther});
  };
  const Host sender{withGroups(first()), [] {
                      Net net;
                      const Sender comm = connectToPeer(net);
                      sendAll(comm, burst());
                      host::meet();
                    }};
  gather(withGroups(second()), intake, sender, sender);
}

TEST_P(Groups, ASenderMayCloseAndExitStraightAfterItsLastCompletion) {
  const Intake slowly = [](Receiver& one, Receiver& other) {
    ReceivePump fromOne(one, burst());
    ReceivePump fromOther(other, burst());
    waitFor("the last messages", [&] {
      std::this_thread::sleep_for(milliseconds(3));
      fromOne.step();
      fromOther.step();
      return fromOne.finished() && fromOther.finished();
    });
  };
  const Host sender = sending(withGroups(first()), burst());
  for (const Log& log : gather(withGroups(second()), slowly, sender, sender)) EXPECT_TRUE(log.hasNoWarning());
}

// What one end does once the first sender has messages that wait for credit.
using Act = std::function<void(Pump&, Comm&)>;
// The receiver also gets a script that takes in all that the second sender has.
using ReceiverAct = std::function<void(Pump&, Comm&, const Script& serveOther)>;

void interrupt(const Fabric& fabric, const Act& sender, const ReceiverAct& receiver) {
  const Plan plan = stream(12, 300 * kKiB, 4);
  const Script midway = [&] {
    Net net;
    Sender comm = connectToPeer(net);
    SendPump pump(comm, plan);
    waitFor("the first message", [&] { return pump.step() && host::ledger().sends.completed != 0; });
    host::meet();
    host::meet();  // the receiver has stopped polling, and may be aborting already
    resultOf([&] { pump.step(); });
    sender(pump, comm);
  };
  const Intake intake = [&](Receiver& one, Receiver& other) {
    ReceivePump pump(one, plan);
    host::meet([&] { pump.step(); });
    pump.step();
    host::meet();
    receiver(pump, one, [&] { receiveAll(other, burst()); });
  };
  gather(withGroups(fabric.second), intake, {withGroups(fabric.first), midway},
         sending(withGroups(fabric.first), burst()));
}

void abandon(Pump& pump, Comm& comm) {
  pump.revoke();
  comm.close();
}

TEST_P(Groups, AStoppedSenderHoldsUpNobodyAndThenGoesOn) {
  const Act sender = [](Pump& pump, Comm& /*comm*/) {
    host::freeze();
    finish({&pump});
  };
  interrupt(GetParam(), sender, [](Pump& pump, Comm& /*comm*/, const Script& serveOther) {
    host::whilePeerIsFrozen([&] {
      pump.step();
      serveOther();
      EXPECT_FALSE(pump.finished());
    });
    finish({&pump});
  });
}

TEST_P(Groups, AReceiverAbortsOneConnectionWhileCreditIsOwed) {
  const Act sender = [](Pump& pump, Comm& comm) {
    host::meet();
    resultOf([&] { pump.step(); });
    EXPECT_FALSE(pump.finished());
    abandon(pump, comm);
  };
  interrupt(GetParam(), sender, [](Pump& pump, Comm& comm, const Script& serveOther) {
    pump.step();
    abandon(pump, comm);
    serveOther();
    host::meet();
  });
}

TEST_P(Groups, ASenderAbortsWhileCreditIsOwed) {
  const Act sender = [](Pump& pump, Comm& comm) {
    abandon(pump, comm);
    host::meet();
  };
  interrupt(GetParam(), sender, [](Pump& pump, Comm& comm, const Script& serveOther) {
    host::meet();
    resultOf([&] { pump.step(); });
    serveOther();
    EXPECT_FALSE(pump.finished());
    abandon(pump, comm);
  });
}

// One rank of an all-to-all. It attends to its connections in a random order, and pauses now and then.
void exchangeAtRandom(unsigned rank, unsigned ranks, unsigned seed) {
  Net net;
  std::deque<Sender> senders;
  std::deque<Receiver> receivers;
  std::vector<std::unique_ptr<Pump>> pumps;
  for (unsigned link = 0; link < ranks * ranks; ++link) {
    const unsigned from = link / ranks;
    const unsigned to = link % ranks;
    if ((from == rank) == (to == rank)) continue;
    const Plan plan = randomPlan(seed * 100 + link, 20);
    host::turnTo(from == rank ? to : from);
    if (from == rank) {
      pumps.push_back(std::make_unique<SendPump>(senders.emplace_back(connectToPeer(net)), plan));
    } else {
      pumps.push_back(std::make_unique<ReceivePump>(receivers.emplace_back(acceptPeer(net)), plan));
    }
  }

  std::mt19937 random(seed * 100 + rank);
  for (Idler idler("messages to move"); !pumps.empty();) {
    Pump& pump = *pumps[random() % pumps.size()];
    if (!pump.step()) {
      idler.pause();
      continue;
    }
    idler.progressed();
    if (random() % 32 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    std::erase_if(pumps, [](const auto& each) { return each->finished(); });
  }
}

std::vector<Fabric> fabricsForRandomJobs() {
  std::vector<Fabric> fabrics = allFabrics();
  std::erase_if(fabrics, [](const Fabric& fabric) {
    return rig != Rig::kNone || (fabric.first.transport == Transport::kVerbs && fabric.name != "sim_roce_rails");
  });
  return fabrics;
}

SUITE_ON(RandomJobs, fabricsForRandomJobs());

TEST_P(RandomJobs, FinishWithEveryByteInPlace) {
  unsigned seed = 0;
  for (const char* groups : {"1", "2", "auto"}) {
    const unsigned ranks = 3 + seed++ % 2;
    SCOPED_TRACE(testing::Message() << ranks << " ranks, BRAID_GROUPS=" << groups);
    std::vector<Host> hosts;
    hosts.reserve(ranks);
    for (unsigned rank = 0; rank < ranks; ++rank) {
      hosts.push_back({withGroups(first(), groups), [=] { exchangeAtRandom(rank, ranks, seed); }});
    }
    for (const Log& log : run(hosts)) EXPECT_TRUE(log.hasNoWarning());
  }
}

}  // namespace
}  // namespace braid::contract
