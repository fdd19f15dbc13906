// A NIC on the virtual network, and the flows of its queue pairs, whichever simulated processes they are in.
#pragma once

#include "faults.h"
#include "medium.h"
#include "virtual/pacer.h"
#include "virtual/port.h"

namespace braid::sim {

class Topology;

// It outlives its queue pair, since frames and the calendar may still point to it.
class VirtualFlow final : public Flow {
 public:
  VirtualFlow(Adapter& adapter, QueuePair& qp, uint32_t number);

  uint32_t number() const override { return number_; }
  void connect(const Path& path, uint32_t peer, uint32_t flowLabel) override;
  bool peerIsReachable() const override { return route_.destination != nullptr; }
  uint32_t book(const Demand& demand) override;
  void wakeAt(Time time) override;
  void timeOutAt(Time time) override;
  bool reportsLosses() const override { return false; }
  Result send(const Packet& request) override;
  void answer(const Packet& answer, Place data) override;

  bool isOpen() const { return qp_ != nullptr; }
  // Sends a packet, if it has one and its rate allows.
  bool takeTurn();
  void receive(const Frame& frame);
  void noteArrival() { --travelling_; }
  void noteDrop(const Packet& request);

  VirtualFlow* next = nullptr;  // in the NIC's round

 private:
  void close() override { qp_ = nullptr; }
  void joinRound();
  void onAlarm();
  void checkTimeout();
  void notifyOfCongestion(VirtualFlow& requester);
  void onNotification();
  void reportLoss();
  void onLossTimer();

  Adapter& adapter_;
  World& world_;
  QueuePair* qp_;
  uint32_t number_;
  uint32_t peer_ = 0;
  Route route_;
  Pacer pacer_;
  bool booked_ = false;
  bool waiting_ = false;  // in the round, or for the pacer
  Time alarm_ = kNever;
  Time timeout_ = kNever;
  Time timeoutCheck_ = kNever;  // the earliest on the calendar
  Time nextNotification_ = 0;

  uint32_t attempt_ = 0;
  uint32_t travelling_ = 0;
  std::optional<Packet> firstLost_;  // of this attempt
  bool lossTimerRuns_ = false;
};

class Adapter {
 public:
  Adapter(World& world, Topology& topology);

  World& world() const { return world_; }
  Topology& topology() const { return topology_; }
  Port& egress() { return egress_; }

  Flow::Handle openFlow(QueuePair& qp);

  // Queue pairs with work take turns, a packet each. Answers go ahead of them.
  void joinRound(VirtualFlow& flow);
  bool hasWork() const { return !round_.empty(); }
  void takeTurn();

  Frame& newFrame(const Route& route, const Packet& packet);
  void receive(const Frame& frame);

  const Faults& faults() const { return faults_; }
  void setFaults(const Faults& faults);

 private:
  void releaseHeld();
  void deliver(const Frame& frame);

  World& world_;
  Topology& topology_;
  Port egress_;
  uint32_t firstNumber_;
  std::deque<VirtualFlow> flows_;  // by number
  Line<VirtualFlow> round_;
  Faults faults_;
  std::vector<Frame> held_;  // copies, in order of arrival
};

}  // namespace braid::sim
