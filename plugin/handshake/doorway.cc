#include "handshake/doorway.h"

#include "base/system.h"
#include "handshake/envoy.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// Descriptors that strangers hold may come back. If none does, the peers would wait in the backlog for ever.
constexpr auto kPauseAfterError = 100ms;
constexpr int kErrorsBeforeGivingUp = 20;

}  // namespace

Doorway::Doorway(Services& services) : services_(services) {
  const Host& host = services.host;
  std::optional<Error> failure;
  for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
    const Rail& rail = host.railOf(endpoint);
    if (rail.isRdma()) continue;
    try {
      auto socket = tcp::Socket::listen({rail.device, host.endpoints()[endpoint].subnet.address}, services.tcpOptions);
      const uint16_t port = socket.localAddress().port;
      doors_.push_back({endpoint, std::move(socket), port});
    } catch (const Error& error) {
      services.log.warn("{} takes no connections: {}", rail.name, error.what());
      failure = error;
    }
  }
  if (doors_.empty()) throw Error(*failure);
}

void Doorway::open() {
  for (const Door& door : doors_) services_.loop.spawn([this, &door] { return acceptAll(door.socket); });
}

Introduction Doorway::withPorts(Introduction mine) const {
  for (const Door& door : doors_) mine.endpoints[door.endpoint].port = door.port;
  return mine;
}

std::shared_ptr<Invitation> Doorway::invite(Introduction mine, Handle& handle) {
  mine = withPorts(std::move(mine));
  for (const bool best : {true, false}) {
    for (const Door& door : doors_) {
      const EndpointInfo& endpoint = mine.endpoints[door.endpoint];
      if ((endpoint.role == Role::kHome && !endpoint.down) == best)
        handle.addresses.push_back({endpoint.subnet.address, door.port});
    }
  }
  fillRandom(handle.secret);
  auto invitation = std::make_shared<Invitation>();
  invitation->mine = std::move(mine);
  invitation->secret = handle.secret;

  const std::lock_guard lock(mutex_);
  std::erase_if(invitations_, [](const auto& entry) { return entry.second.expired(); });
  invitations_[handle.secret] = invitation;
  return invitation;
}

std::shared_ptr<Invitation> Doorway::find(const Secret& secret) {
  const std::lock_guard lock(mutex_);
  const auto found = invitations_.find(secret);
  return found == invitations_.end() ? nullptr : found->second.lock();
}

void Doorway::failAll(const Error& failure) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : invitations_) {
    if (const auto invitation = entry.second.lock()) invitation->outcome.fail(failure);
  }
}

Task<> Doorway::acceptAll(const tcp::Socket& listener) {
  for (int errors = 0;;) {
    co_await services_.loop.readable(listener.fd(), Time::max());
    try {
      while (auto accepted = listener.accept()) {
        errors = 0;
        auto socket = std::make_shared<tcp::Socket>(std::move(*accepted));
        services_.loop.spawn([this, socket] { return admit(socket); });
      }
      continue;
    } catch (const std::exception& caught) {
      if (++errors >= kErrorsBeforeGivingUp) failAll(Error::from(caught));
    }
    co_await services_.loop.sleep(kPauseAfterError);
  }
}

Task<> Doorway::admit(std::shared_ptr<tcp::Socket> socket) {
  EventLoop& loop = services_.loop;
  const Time deadline = loop.now() + kGreetingTimeout;
  try {
    Greeting greeting;
    const auto bytes = std::as_writable_bytes(std::span(&greeting, 1));
    co_await readAll(loop, *socket, bytes.first(sizeof(Signature)), deadline);
    if (!greeting.signature.isBraid()) co_return;
    std::shared_ptr<Invitation> invitation;
    std::shared_ptr<Envoy> envoy;
    if (greeting.signature.version == kProtocolVersion) {
      co_await readAll(loop, *socket, bytes.subspan(sizeof(Signature)), deadline);
      if (greeting.ticket <= kMaxTicket) invitation = find(greeting.secret);
      const auto known =
          services_.envoys.find({greeting.secret, greeting.ticket == kToSender ? End::kSender : End::kReceiver});
      if (greeting.ticket > kMaxTicket && known != services_.envoys.end()) envoy = known->second.lock();
      if (envoy && envoy->isClosed()) envoy.reset();
    }
    const Verdict verdict{.admitted = invitation || envoy};
    co_await writeAll(loop, *socket, std::as_bytes(std::span(&verdict, 1)));
    if (envoy) co_await envoy->receive(std::move(*socket));
    if (!invitation) co_return;
    if (greeting.ticket == kFirstStream) {
      co_await answer(services_, std::move(*socket), invitation);
    } else {
      invitation->lanes[greeting.ticket] = std::move(*socket);
    }
  } catch (const std::exception&) {
    co_return;  // a stranger, or a dialer that will report the failure itself
  }
}

}  // namespace braid
