#include "handshake/doorway.h"

#include <sys/resource.h>

#include "common/system.h"
#include "handshake/envoy.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// Descriptors that strangers hold may come back. If none does, the peers would wait in the backlog for ever.
constexpr auto kPauseAfterError = 100ms;
constexpr int kErrorsBeforeGivingUp = 20;

// So many of the strangers' places are filled at once. The loop then turns, and hears those who have spoken.
constexpr size_t kBatchesOfStrangers = 4;

size_t affordableStrangers() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<size_t>(limit.rlim_cur / 4, kBatchesOfStrangers, Doorway::kMostStrangers);
}

}  // namespace

Doorway::Doorway(Services& services) : services_(services), mostStrangers_(affordableStrangers()) {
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
      for (size_t taken = 0; taken < mostStrangers_ / kBatchesOfStrangers; ++taken) {
        auto accepted = listener.accept();
        if (!accepted) break;
        errors = 0;
        takeIn(std::move(*accepted));
      }
      continue;
    } catch (const std::exception& caught) {
      if (++errors >= kErrorsBeforeGivingUp) failAll(Error::from(caught));
    }
    co_await services_.loop.sleep(kPauseAfterError);
  }
}

// A peer's greeting is often there already, and then it displaces nobody.
void Doorway::takeIn(tcp::Socket socket) {
  strangers_.push_back(hear(std::move(socket)));
  strangers_.remove_if(std::mem_fn(&Task<>::done));
  if (strangers_.size() > mostStrangers_) strangers_.pop_front();
}

Task<> Doorway::hear(tcp::Socket stranger) {
  tcp::Socket socket = std::move(stranger);  // a parameter would stay open after the task's end
  EventLoop& loop = services_.loop;
  const Time deadline = loop.now() + kGreetingTimeout;
  try {
    Greeting greeting;
    const auto bytes = std::as_writable_bytes(std::span(&greeting, 1));
    co_await readAll(loop, socket, bytes.first(sizeof(Signature)), deadline);
    if (!greeting.signature.isBraid()) co_return;
    std::shared_ptr<Invitation> invitation;
    std::shared_ptr<Envoy> envoy;
    if (greeting.signature.version == kProtocolVersion) {
      co_await readAll(loop, socket, bytes.subspan(sizeof(Signature)), deadline);
      if (greeting.ticket <= kMaxTicket) invitation = find(greeting.secret);
      const auto known =
          services_.envoys.find({greeting.secret, greeting.ticket == kToSender ? End::kSender : End::kReceiver});
      if (greeting.ticket > kMaxTicket && known != services_.envoys.end()) envoy = known->second.lock();
      if (envoy && envoy->isClosed()) envoy.reset();
    }
    const Verdict verdict{.admitted = invitation || envoy};
    co_await writeAll(loop, socket, std::as_bytes(std::span(&verdict, 1)));
    if (verdict.admitted == 0) co_return;
    if (invitation && greeting.ticket != kFirstStream) {
      invitation->lanes[greeting.ticket] = std::move(socket);
      co_return;
    }
    const auto admitted = std::make_shared<tcp::Socket>(std::move(socket));
    loop.spawn([=, this] { return serve(admitted, invitation, envoy); });
  } catch (const std::exception&) {
    co_return;  // a stranger, or a dialer that will report the failure itself
  }
}

Task<> Doorway::serve(std::shared_ptr<tcp::Socket> socket, std::shared_ptr<Invitation> invitation,
                      std::shared_ptr<Envoy> envoy) {
  if (envoy) co_return co_await envoy->receive(std::move(*socket));
  co_await answer(services_, std::move(*socket), invitation);
}

}  // namespace braid
