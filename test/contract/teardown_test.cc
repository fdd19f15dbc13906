// Aborts, exits and forks.
#include <thread>

#include "harness/payload.h"
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

SUITE_ON(Teardown, allFabrics());

// No test gets to the end of it, so requests are in flight whenever it is cut short.
Plan endless() { return stream(10'000, 512 * kKiB); }

void pumpUntilBytesFlow(const std::vector<Pump*>& pumps) {
  const auto moved = [] { return host::ledger().sends.completed + host::ledger().receives.completed; };
  const uint64_t before = moved();
  waitFor("the first messages", [&] {
    for (Pump* pump : pumps) pump->step();
    return moved() > before;
  });
  for (Pump* pump : pumps) pump->step();
}

void linger() {
  keepPolling([] {});
}

// What an end does once its requests are in flight.
using Act = std::function<void(Pump&, Comm&)>;

template <class EndPump, class End>
void actMidway(End comm, const Act& act) {
  EndPump pump(comm, endless());
  pumpUntilBytesFlow({&pump});
  host::meet([&] { pump.step(); });
  host::meet();  // neither end acts while the other still polls
  act(pump, comm);
}

Script midSend(const Act& act) {
  return [act] {
    Net net;
    actMidway<SendPump>(connectToPeer(net), act);
  };
}

Script midReceive(const Act& act) {
  return [act] {
    Net net;
    actMidway<ReceivePump>(acceptPeer(net), act);
  };
}

void expectRemoteError(Pump& pump, Comm& /*comm*/) {
  EXPECT_EQ(resultOf([&] { finish({&pump}); }), ncclRemoteError);
  EXPECT_EQ(resultOf([&] { finish({&pump}); }), ncclRemoteError) << "the error did not stick";
  EXPECT_TRUE(host::log().warns({}));
}

// Revoked memory has no access rights, so a late touch kills the host.
TEST_P(Teardown, AnAbortLeavesTheMemoryAlone) {
  run(first(), [] {
    Net net;
    for (const bool senderFirst : {true, false}) {
      Loop loop = connectLoop(net);
      SendPump out(loop.sender, endless());
      ReceivePump in(loop.receiver, endless());
      pumpUntilBytesFlow({&out, &in});
      const std::array<Pump*, 2> ends = senderFirst ? std::array<Pump*, 2>{&out, &in} : std::array<Pump*, 2>{&in, &out};
      ends[0]->revoke();
      keepPolling([&] { resultOf([&] { ends[1]->step(); }); });
      ends[1]->revoke();
      loop.sender.close();
      loop.receiver.close();
      linger();
    }
    transfer(connectLoop(net), sample());
  });
}

TEST_P(Teardown, ASendAfterTheReceiversAbortLandsNowhere) {
  run(first(), [] {
    Net net;
    for (const size_t size : {size_t{100}, 256 * kKiB}) {
      const Loop loop = connectLoop(net);
      const Buffer out(loop.sender, size);
      const Mapping memory(size);
      Owned registration = loop.receiver.registerMemory(memory.data(), size);
      const Span in{memory.data(), size, registration.get()};
      fill(out, 0);
      blank(in);
      Request receive = loop.receiver.receive(in);
      keepPolling([&] { ASSERT_FALSE(receive.test()); });
      registration.reset();
      resultOf([&] { loop.sender.send(out).wait(); });  // a small message may count as sent
      linger();
      EXPECT_TRUE(isBlank(in));
    }
  });
}

// NCCL registers its shared pool once for each connection, so an abort drops only one reference to it.
TEST_P(Teardown, AnAbortSparesAnotherConnectionOnTheSameMemory) {
  run(first(), [] {
    constexpr size_t kMessage = 256 * kKiB;
    Net net;
    const Loop kept = connectLoop(net);
    const Buffer out(kept.sender, kMessage);
    const Buffer pool(kept.receiver, 2 * kMessage);
    Request receive = kept.receiver.receive(pool.first(kMessage));
    const Span abandoned = pool.part(kMessage, kMessage);
    fill(out, 0);
    blank(abandoned);

    const Loop aborted = connectLoop(net);
    const Owned source = aborted.sender.registerMemory(out.data, kMessage);
    Owned target = aborted.receiver.registerMemory(pool.data, pool.size);
    aborted.receiver.receive(Span{abandoned.data, kMessage, target.get()});
    linger();
    target.reset();
    resultOf([&] { aborted.sender.send({out.data, kMessage, source.get()}).wait(); });

    Request send = kept.sender.send(out);
    waitAll({&send, &receive});
    EXPECT_TRUE(holds(pool.first(kMessage), 0));
    EXPECT_TRUE(isBlank(abandoned));
  });
}

void abortBesideFrozenPeer(Pump& pump, Comm& comm) {
  host::whilePeerIsFrozen([&] {
    keepPolling([&] { pump.step(); });
    const Clock::time_point start = Clock::now();
    pump.revoke();
    comm.close();
    EXPECT_TRUE(Clock::now() - start < kPatience / 3) << "the abort waited for the peer";
  });
  host::meet();  // the memory stays revoked while the peer runs again
}

void freezeThenFail(Pump& pump, Comm& comm) {
  host::freeze();
  expectRemoteError(pump, comm);
  host::meet();
}

TEST_P(Teardown, ASenderAbortsWhileItsPeerIsStopped) {
  run({first(), midSend(abortBesideFrozenPeer)}, {second(), midReceive(freezeThenFail)});
}

TEST_P(Teardown, AReceiverAbortsWhileItsPeerIsStopped) {
  run({first(), midSend(freezeThenFail)}, {second(), midReceive(abortBesideFrozenPeer)});
}

void crash(Pump& /*pump*/, Comm& /*comm*/) { host::vanish(); }
void exitWithEverythingOpen(Pump& /*pump*/, Comm& /*comm*/) { host::exitNow(); }

TEST_P(Teardown, ASenderThatExitsFailsTheReceivesItLeftUnmet) {
  for (const Act& leave : {Act(crash), Act(exitWithEverythingOpen)}) {
    run({first(), midSend(leave)}, {second(), midReceive(expectRemoteError)});
  }
}

TEST_P(Teardown, AReceiverThatExitsFailsTheSendsItLeftUnmet) {
  for (const Act& leave : {Act(crash), Act(exitWithEverythingOpen)}) {
    run({first(), midSend(expectRemoteError)}, {second(), midReceive(leave)});
  }
}

TEST_P(Teardown, AClosedSenderFailsOnlyTheReceivesItLeftUnmet) {
  const Script receiver = [] {
    Net net;
    const Receiver comm = acceptPeer(net);
    const Buffer in(comm, 200 * kKiB);
    Request met = comm.receive(in.first(100 * kKiB));
    Request unmet = comm.receive(in.part(100 * kKiB, 100 * kKiB));
    host::meet();
    linger();
    met.wait();
    EXPECT_TRUE(holds(in.first(20 * kKiB), 0));
    EXPECT_EQ(resultOf([&] { unmet.wait(); }), ncclRemoteError);
  };
  const Script sender = [] {
    sending({}, singles({20 * kKiB})).script();
    host::meet();
  };
  run({first(), sender}, {second(), receiver});
}

// The receiver is slow, so the last messages are still on their way when the sender has gone.
TEST_P(Teardown, ASenderMayCloseAndExitStraightAfterItsLastCompletion) {
  for (const Plan& plan : {stream(12, 1000, 2), singles({kMiB, kMiB, 100, kMiB, 100})}) {
    const Script slowReceiver = [&] {
      Net net;
      const Receiver comm = acceptPeer(net);
      ReceivePump pump(comm, plan);
      waitFor("the last messages", [&] {
        keepPolling([] {}, milliseconds(10));
        pump.step();
        return pump.finished();
      });
    };
    const Logs logs = run(sending(first(), plan), {second(), slowReceiver});
    EXPECT_TRUE(logs.first.hasNoWarning());
    EXPECT_TRUE(logs.second.hasNoWarning());
  }
}

// NCCL's kernel ends once its proxy has the last steps, and a program may then exit without destroying anything.
TEST_P(Teardown, AnExitWaitsForSendsThatTheProxyStillOffers) {
  const Plan plan = stream(8, 512 * kKiB);
  const Script sender = [&] {
    Net net;
    const Sender comm = connectToPeer(net);
    SendPump pump(comm, plan);
    pump.step();
    std::thread([&] {
      for (; !pump.finished(); std::this_thread::sleep_for(milliseconds(50))) pump.step();  // as on a crowded host
    }).detach();
    host::meet();
    host::exitNow();
  };
  const Script lateReceiver = [&] {
    Net net;
    const Receiver comm = acceptPeer(net);
    host::meet();
    keepPolling([] {}, milliseconds(1500));
    ReceivePump pump(comm, plan);
    finish({&pump});
  };
  run({first(), sender}, {second(), lateReceiver});
}

TEST_P(Teardown, AReceiverMayCloseAndExitStraightAfterItsLastCompletion) {
  const Plan plan = singles({100, 128 * kKiB, 100, 128 * kKiB});
  const Script slowSender = [&] {
    Net net;
    const Sender comm = connectToPeer(net);
    SendPump pump(comm, plan);
    waitFor("the last completions", [&] {
      linger();
      pump.step();
      return pump.finished();
    });
  };
  EXPECT_TRUE(run({first(), slowSender}, receiving(second(), plan)).first.hasNoWarning());
}

// A data loader's worker runs the exit handlers with copies of all the plugin's descriptors.
TEST_P(Teardown, AForkedChildThatExitsDisturbsNothing) {
  const Log log = run(first(), [] {
    Net net;
    const Loop loop = connectLoop(net);
    Listener listener(net);
    const Plan plan = stream(24, 200 * kKiB, 4);
    SendPump out(loop.sender, plan);
    ReceivePump in(loop.receiver, plan);
    for (int i = 0; i < 2; ++i) {
      pumpUntilBytesFlow({&out, &in});
      const std::string before = host::log().text();
      host::forkAndExit();
      EXPECT_EQ(host::log().text(), before) << "the child spoke for its parent";
    }
    finish({&out, &in});
    transfer(connectLoop(net, listener), sample());
  });
  EXPECT_TRUE(log.hasNoWarning());
}

}  // namespace
}  // namespace braid::contract
