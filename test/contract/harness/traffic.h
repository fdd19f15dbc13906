// Drives a connection through a plan, as NCCL's proxy would. Every size and byte is checked, as are the guard bytes
// around each buffer, and every buffer is overwritten as soon as its request completes.
#pragma once

#include <deque>
#include <random>

#include "harness/comms.h"
#include "harness/wait.h"

namespace braid::contract {

struct Message {
  size_t size = 0;
  int tag = 0;
  size_t spare = 0;         // how much larger the receive buffer is
  size_t misalignment = 0;  // of the receive buffer; the send buffer gets another
};

using Group = std::vector<Message>;  // one irecv

struct Plan {
  std::vector<Group> groups;
  size_t window = 8;  // groups in flight
  unsigned seed = 0;  // other than 0: tags are offered, and requests tested, in random order
  Completion completion = Completion::kRequired;
  Clock::duration patience = kPatience;  // for the next message, over a loop
};

Plan singles(const std::vector<size_t>& sizes);
Plan stream(size_t count, size_t size, size_t window = 8);
// Empty, small and sliced messages.
Plan sample();

// One end of a plan.
class Pump {
 public:
  Pump(const Comm& comm, Plan plan);
  virtual ~Pump() = default;

  // Posts and tests what it can, and says whether anything changed.
  bool step();
  bool finished() const { return nextGroup_ == plan_.groups.size() && pending_.empty(); }
  // Gives up the memory under the requests in flight, as an abort does.
  void revoke() { arena_.revoke(); }

 protected:
  static constexpr size_t kGuardBytes = 64;

  struct Placed {
    Message message;
    size_t number;
    Span room;  // with the guards
  };
  // A message for the sender, a group for the receiver.
  struct Operation {
    size_t group;
    std::vector<Placed> messages;
    std::optional<Request> request;
  };

  virtual void prepare(size_t group, const std::vector<Placed>& messages) = 0;
  virtual bool post() = 0;
  virtual void verify(const Operation& operation) = 0;

  bool hesitates() { return plan_.seed != 0 && random_() % 2 == 0; }

  const Plan plan_;
  std::deque<Operation> pending_;

 private:
  void admit();
  bool reap();

  std::minstd_rand random_;
  size_t groupBytes_;
  Buffer arena_;
  size_t nextGroup_ = 0;
  size_t nextMessage_ = 0;
};

class SendPump final : public Pump {
 public:
  SendPump(const Sender& sender, const Plan& plan) : Pump(sender, plan), sender_(sender) {}

 private:
  static Span payload(const Placed& placed);
  void prepare(size_t group, const std::vector<Placed>& messages) override;
  bool post() override;
  void verify(const Operation& operation) override;

  const Sender& sender_;
};

class ReceivePump final : public Pump {
 public:
  ReceivePump(const Receiver& receiver, const Plan& plan) : Pump(receiver, plan), receiver_(receiver) {}

 private:
  static size_t lead(const Placed& placed) { return kGuardBytes + placed.message.misalignment; }
  void prepare(size_t group, const std::vector<Placed>& messages) override;
  bool post() override;
  void verify(const Operation& operation) override;

  const Receiver& receiver_;
};

void finish(const std::vector<Pump*>& pumps, Clock::duration patience = kPatience);

// Each of these runs a whole plan.
void sendAll(const Sender& sender, const Plan& plan);
void receiveAll(const Receiver& receiver, const Plan& plan);
void transfer(const Loop& loop, const Plan& plan);

// A script that runs a plan over a loop, and hosts that run its two ends on device 0.
Script looping(const Plan& plan);
Host sending(const HostSpec& spec, const Plan& plan);
Host receiving(const HostSpec& spec, const Plan& plan);

}  // namespace braid::contract
