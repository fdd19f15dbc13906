#include "cli/tune/crew.h"

#include <poll.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "cli/tune/nccl.h"
#include "common/error.h"

namespace braid::tune {
namespace {

using codec::decode;
using codec::encode;
using ranks::Clock;
using ranks::Message;

std::string encodeRun(const Trial& trial) {
  return encode(Run{static_cast<int>(trial.op), trial.bytes, trial.choice ? trial.choice->method.index() : -1,
                    trial.choice ? trial.choice->channels : 0, trial.iterations, trial.schedule});
}

std::string describe(const Trial& trial) {
  return text("running {} of {} bytes with {}", nameOf(trial.op), trial.bytes,
              trial.choice             ? nameOf(*trial.choice)
              : trial.schedule.empty() ? "NCCL's choice"
                                       : trial.schedule);
}

}  // namespace

Crew::Crew(std::vector<Descriptor> sockets, const Options& options) : options_(options), everyone_(sockets.size()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  for (const int rank : everyone_) ranks_.push_back({{std::move(sockets[rank]), options.timeout}, rank});
  const std::vector<std::string> hellos = awaitAnswers(everyone_, "greeting");
  for (Rank& rank : ranks_) {
    const auto hello = decode<Hello>(hellos[rank.number]);
    rank.host = hello.host;
    if (hello.version != BRAID_VERSION) {
      throw Error(Fault::kUsage, "{} runs Braid {}, not {}; install one version on all hosts", rank.name(),
                  hello.version, BRAID_VERSION);
    }
  }
  sortByHost();
}

// A launcher may deal its ranks round the hosts.
void Crew::sortByHost() {
  struct Host {
    int firstRank;
    int ranks = 0;
  };
  std::map<std::string, Host> hosts;
  for (Rank& rank : ranks_) rank.placeOnHost = hosts.try_emplace(rank.host, Host{rank.number}).first->second.ranks++;
  std::ranges::stable_sort(ranks_, {}, [&](const Rank& rank) { return hosts.at(rank.host).firstRank; });
}

int Crew::restart(const Variables& variables) {
  stopWorkers();
  Start start{.nccl = options_.nccl, .bufferBytes = bufferBytesFor(options_.maxBytes, ranks())};
  for (const auto& [name, value] : variables) start.variables.push_back(text("{}={}", name, value));
  for (const int rank : everyone_) {
    start.placeOnHost = ranks_[rank].placeOnHost;
    tell(rank, Order::kStart, encode(start));
  }
  working_ = true;
  return decode<int>(awaitAnswers(everyone_, "starting CUDA").front());
}

tuner::Layout Crew::join(std::span<const int> members) {
  ask(members_, Order::kLeave, {}, "destroying a communicator");
  members_.assign(members.begin(), members.end());
  Seat seat{ask(members.first(1), Order::kMakeId, {}, "starting NCCL").front(), 0, static_cast<int>(members.size())};
  for (const int rank : members) {
    tell(rank, Order::kJoin, encode(seat));
    ++seat.rank;
  }
  const auto facts = decode<std::vector<int>>(awaitAnswers(members, "making a communicator").front());
  return {facts.at(0), facts.at(1), facts.at(2), facts.at(3)};
}

tuner::Offer Crew::offer(tuner::Op op, uint64_t bytes) {
  const Trial trial{op, bytes};
  const auto bits = decode<std::vector<uint32_t>>(ask(members_, Order::kOffer, encodeRun(trial), describe(trial))[0]);
  tuner::Offer offer;
  for (size_t i = 0; i < offer.us.size(); ++i) offer.us[i] = std::bit_cast<float>(bits.at(i));
  offer.rank();
  return offer;
}

// No rank starts the library before all have found it, or it would wait for those that have not.
Contenders Crew::contenders() {
  Contenders found;
  for (const bool start : {false, true}) {
    const auto answers = ask(members_, Order::kContenders, encode(start), "starting the collective library");
    for (size_t i = 0; i < answers.size(); ++i) {
      found = decode<Contenders>(answers[i]);
      if (!found.obstacle.empty()) return {.obstacle = text("{}: {}", ranks_[members_[i]].name(), found.obstacle)};
    }
  }
  return found;
}

double Crew::time(const Trial& trial) {
  int64_t slowestNs = 1;
  for (const std::string& answer : ask(members_, Order::kTime, encodeRun(trial), describe(trial))) {
    slowestNs = std::max(slowestNs, decode<int64_t>(answer));
  }
  return static_cast<double>(slowestNs) / 1e3 / trial.iterations;
}

void Crew::dismiss() {
  stopWorkers();
  for (const int rank : everyone_) tell(rank, Order::kExit);
  // A rank whose worker is still exiting would take our hanging up for a failure.
  const Clock::time_point deadline = Clock::now() + options_.timeout;
  for (const Rank& rank : ranks_) ranks::waitFor(rank.wire.fd(), POLLRDHUP, deadline - Clock::now());
}

void Crew::stopWorkers() {
  members_.clear();
  if (std::exchange(working_, false)) ask(everyone_, Order::kStop, {}, "stopping NCCL");
}

void Crew::tell(int rank, Order::Kind kind, std::string body) {
  ranks_[rank].wire.send(Message::kStep, encode(Order{kind, std::move(body)}));
}

std::vector<std::string> Crew::ask(std::span<const int> who, Order::Kind kind, const std::string& body,
                                   std::string_view doing) {
  for (const int rank : who) tell(rank, kind, body);
  return awaitAnswers(who, doing);
}

// It listens to all at once: the others wait for ever for a rank that has failed.
std::vector<std::string> Crew::awaitAnswers(std::span<const int> who, std::string_view doing) {
  const Clock::time_point deadline = Clock::now() + options_.timeout;
  std::vector<std::string> answers(who.size());
  std::vector<pollfd> waits;
  for (const int rank : who) waits.push_back({ranks_[rank].wire.fd(), POLLIN, 0});
  for (size_t left = who.size(); left > 0;) {
    const auto patience = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (::poll(waits.data(), waits.size(), static_cast<int>(std::max<int64_t>(patience, 0))) == 0) {
      const size_t first = std::ranges::find_if(waits, [](pollfd wait) { return wait.fd >= 0; }) - waits.begin();
      throw Error(Fault::kRemote, "{} of {} ranks hung while {}, first {}; check the network, or raise --timeout", left,
                  who.size(), doing, ranks_[who[first]].name());
    }
    for (size_t i = 0; i < who.size(); ++i) {
      if (std::exchange(waits[i].revents, 0) == 0) continue;
      Rank& rank = ranks_[who[i]];
      std::optional<Message> message = rank.wire.receive();
      if (!message && !rank.wire.closed()) continue;
      if (!message || message->kind == Message::kFailure) {
        throw Error(Fault::kRemote, "{} failed while {}: {}", rank.name(), doing, message ? message->body : "it left");
      }
      answers[i] = std::move(message->body);
      waits[i].fd = -1;
      --left;
    }
  }
  return answers;
}

}  // namespace braid::tune
