#include "cli/doctor/panel.h"

#include "common/codec.h"
#include "common/error.h"
#include "common/system.h"

namespace braid::doctor {
namespace {

using ranks::Message;

// What a rank may take beyond an order's limit, to end stuck errands and to answer.
constexpr auto kGrace = std::chrono::seconds(10);

// The first message of every version.
struct Greeting {
  std::string version = BRAID_VERSION;
  std::string host;

  void fields(auto& visit) { visit(version, host); }
};

}  // namespace

Panel::Panel(std::vector<Descriptor> sockets, const Options& options) : own_(options), members_(sockets.size()) {
  const Deadline deadline = ranks::Clock::now() + kGrace;
  for (size_t rank = 1; rank < size(); ++rank) {
    Member& member = members_[rank];
    const Reply reply = awaitReply(member.wire.emplace(std::move(sockets[rank]), kGrace), deadline);
    const Greeting greeting = reply.ok ? codec::decode<Greeting>(reply.body) : Greeting{.host = text("rank {}", rank)};
    member.host = greeting.host;
    member.otherVersion = greeting.version != BRAID_VERSION;
    if (!reply.ok) member.loss = reply.body;
    if (member.otherVersion)
      member.loss = text("it runs Braid {}, and rank 0 runs {}", greeting.version, BRAID_VERSION);
  }
}

std::vector<std::optional<std::string>> Panel::ask(const std::vector<Order>& orders) {
  const Deadline deadline = ranks::Clock::now() + std::chrono::milliseconds(orders.front().limitMs) + kGrace;
  // A rank that is out must not give up on us: its exit would make a launcher end the job before the report.
  const Order idle{.kind = Order::kRelease, .limitMs = orders.front().limitMs};
  for (size_t rank = 1; rank < size(); ++rank) {
    members_[rank].wire->send(Message::kStep, codec::encode(loss(rank).empty() ? orders[rank] : idle));
  }
  std::vector<std::optional<std::string>> answers(size());
  answers.front() = own_.obey(orders.front());
  for (size_t rank = 1; rank < size(); ++rank) {
    if (!loss(rank).empty()) continue;
    Reply reply = awaitReply(*members_[rank].wire, deadline);
    if (reply.ok) {
      answers[rank] = std::move(reply.body);
    } else {
      members_[rank].loss = reply.body.empty() ? "it failed" : reply.body;
    }
  }
  return answers;
}

void Panel::dismiss(int status) {
  for (Member& member : members_) {
    if (member.wire) member.wire->send(Message::kStep, codec::encode(Order{Order::kExit, status}));
  }
}

int followRankZero(Descriptor socket, const Options& options) {
  ranks::Wire wire(std::move(socket), options.timeout + kGrace);
  wire.send(Message::kStep, codec::encode(Greeting{.host = options.name.empty() ? hostName() : options.name}));
  Agent agent(options);
  // Rank 0 has an order for every rank at every step, so silence means that it is stuck.
  for (std::chrono::milliseconds limit = options.timeout;;) {
    const Reply word = awaitReply(wire, ranks::Clock::now() + limit + 3 * kGrace);
    if (!word.ok) throw Error(Fault::kRemote, "rank 0 is lost: {}; see what it has printed", word.body);
    const auto order = codec::decode<Order>(word.body);
    if (order.kind == Order::kExit) return order.status;
    limit = std::chrono::milliseconds(order.limitMs);
    try {
      wire.send(Message::kStep, agent.obey(order));
    } catch (const std::exception& error) {
      wire.send(Message::kFailure, error.what());
    }
  }
}

}  // namespace braid::doctor
