#include "handshake/envoy.h"

#include "handshake/race.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostDoors = 8;
constexpr auto kDoorStagger = 20ms;
// One refusal may be a firewall's, so the other addresses get this long.
constexpr auto kAfterRefusal = 200ms;
constexpr auto kKnockPatience = 1s;

// A call waits for a stopped peer for any time, but not for a network that has died meanwhile.
constexpr auto kCallSilence = 2s;

}  // namespace

Envoy::Envoy(Services& services, Brief brief, std::span<const RouteUse> routes, const Introduction& peer,
             const Address& first)
    : services_(services), brief_(std::move(brief)), places_(services.budget(!brief_.verbsRoutes.empty()), routes) {
  const auto& mine = services.host.endpoints();
  for (const EndpointInfo& endpoint : peer.endpoints) {
    if (endpoint.link != Link::kIp || endpoint.port == 0) continue;
    const Address& address = endpoint.subnet.address;
    const auto isMine = [&](const Endpoint& own) { return own.subnet.address == address; };
    const auto isNeighbour = [&](const Endpoint& own) {
      return !services.host.rails()[own.rail].isRdma() && own.subnet.contains(address);
    };
    const bool trusted = address == first || (std::any_of(mine.begin(), mine.end(), isNeighbour) &&
                                              std::none_of(mine.begin(), mine.end(), isMine));
    doors_.insert(address == first ? doors_.begin() : doors_.end(),
                  {wayTo(services.host, {address, endpoint.port}), trusted});
  }
  std::stable_partition(doors_.begin(), doors_.end(), std::mem_fn(&Door::trusted));
  doors_.resize(std::min(doors_.size(), kMostDoors));
}

void Envoy::takeCalls() {
  std::erase_if(services_.envoys, [](const auto& entry) { return entry.second.expired(); });
  services_.envoys[{brief_.secret, brief_.end}] = weak_from_this();
}

Places& Envoy::lastResortPlaces() {
  std::call_once(once_, [&] { lastResortPlaces_.emplace(services_.budget(/*rdma=*/false), std::span<RouteUse>()); });
  return *lastResortPlaces_;
}

Task<> Envoy::receive(tcp::Socket socket) {
  Channel channel(services_.loop, std::move(socket), kCallSilence);
  try {
    Channel::Received received = co_await channel.receiveAny();
    if (received.type == MessageType::kExtension) {
      const Extension extension = Extension::read(received.body);
      co_await onExtension(channel, extension);
    } else if (received.type == MessageType::kKnock) {
      for (const uint32_t note : Knock::read(received.body).notes) brief_.mailbox->post(Note::decode(note), {});
      brief_.mailbox->postKnock();
      channel.sendAtOnce(Ready{});
    }
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
  }
}

Task<> Envoy::onExtension(Channel& /*channel*/, Extension /*extension*/) {
  throw Error(Fault::kRemote, "only a sender may add lanes");
}

void Envoy::knock(std::vector<Note> notes) {
  if (knocking_.exchange(true)) return;
  Knock knock;
  for (const Note& note : notes) knock.notes.push_back(note.encode());
  services_.loop.spawn([self = shared_from_this(), knock] { return runKnock(self, knock); });
}

Task<> Envoy::runKnock(std::shared_ptr<Envoy> self, Knock knock) {
  Mailbox& mailbox = *self->brief_.mailbox;
  try {
    std::pair<tcp::Socket, Door> reached = co_await self->connectToAny(kKnockPatience);
    mailbox.contact = Contact::kUnanswered;
    co_await self->greetAt(reached.first, reached.second);
    Channel channel(self->services_.loop, std::move(reached.first), std::nullopt);
    channel.sendAtOnce(knock);
    co_await channel.receive<Ready>();
    mailbox.contact = Contact::kAnswered;
    for (const uint32_t note : knock.notes) {
      if (Note::decode(note).kind == Note::kGoodbye) mailbox.goodbyeDelivered = true;
    }
  } catch (const Rejection&) {
    mailbox.contact = Contact::kGone;
    co_return;  // and knocks no more
  } catch (const std::exception&) {
    mailbox.contact = Contact::kUnreachable;  // the routes' own errors say more
  }
  self->knocking_ = false;
}

void Envoy::registerMirrors(uint32_t route) {
  if (!isVerbs(route) || !brief_.verbsRoutes[route].spec.far) return;
  const auto run = [](std::shared_ptr<Envoy> self, uint32_t index) -> Task<> {
    const std::function<void()> include = [&] { self->brief_.growth.registry->includeMirrors(index); };
    try {
      co_await self->services_.loop.offload(include);
    } catch (const std::exception& caught) {
      self->services_.log.warnOnce(text("GPU memory cannot take a far NIC: {}", caught.what()));
    }
  };
  services_.loop.spawn([run, self = shared_from_this(), route] { return run(self, route); });
}

Task<tcp::Socket> Envoy::call(Duration patience) {
  std::pair<tcp::Socket, Door> reached = co_await connectToAny(patience);
  co_await greetAt(reached.first, reached.second);
  co_return std::move(reached.first);
}

Task<tcp::Socket> Envoy::callBy(Way way, Duration patience) {
  const Time deadline = services_.loop.now() + patience;
  tcp::Socket socket;
  try {
    socket = co_await connectStream(services_, way, deadline);
  } catch (const Rejection&) {
    throw;
  } catch (const Error& error) {
    if (error.fault() == Fault::kRemote) throw RouteFailure(error);
    throw;
  }
  co_await greetPeer(socket);
  co_return socket;
}

Task<std::pair<tcp::Socket, Envoy::Door>> Envoy::connectToAny(Duration patience) {
  const std::vector<Door> doors = doors_;  // other calls reorder them
  std::vector<SocketAddress> addresses;
  addresses.reserve(doors.size());
  for (const Door& door : doors) addresses.push_back(door.way.peer);
  Round round{.deadline = services_.loop.now() + patience};
  Race race(services_.loop, std::move(addresses), [&](size_t index) { return connectAt(doors[index], round); });
  try {
    Race::Winner winner = co_await race.run(kDoorStagger);
    co_return std::pair(std::move(winner.socket), doors[winner.index]);
  } catch (const Error& error) {
    if (round.refused) throw Rejection(Fault::kRemote, "{}", error.what());
    throw Error(Fault::kRemote, "{}", error.what());
  }
}

Task<tcp::Socket> Envoy::connectAt(Door door, Round& round) {
  try {
    tcp::Socket socket = co_await connectStream(services_, door.way, round.deadline);
    co_return socket;
  } catch (const Rejection&) {
    if (door.trusted) round = {std::min(round.deadline, services_.loop.now() + kAfterRefusal), /*refused=*/true};
    throw;
  }
}

Task<> Envoy::greetAt(const tcp::Socket& socket, Door door) {
  const auto isIt = [&](const Door& other) { return other.way.peer.address == door.way.peer.address; };
  try {
    co_await greetPeer(socket);
  } catch (const Rejection& rejection) {
    if (door.trusted) throw;
    std::erase_if(doors_, isIt);
    throw Error(rejection);
  }
  if (std::stable_partition(doors_.begin(), doors_.end(), isIt) != doors_.begin()) doors_.front().trusted = true;
}

Task<> Envoy::greetPeer(const tcp::Socket& socket) {
  const Greeting greeting{.secret = brief_.secret, .ticket = brief_.end == End::kSender ? kToReceiver : kToSender};
  socket.keepAlive(kCallSilence);
  co_await greet(services_, socket, greeting, Time::max());
}

}  // namespace braid
