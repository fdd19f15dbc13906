#include "net/cm/listener.h"

#include <algorithm>

#include "net/cm/session.h"
#include "net/transport/keepalive.h"

namespace braid {
namespace {

// Descriptors that pending streams hold may come back. If none does, the peers would wait in the backlog for ever.
constexpr auto kPauseAfterError = std::chrono::milliseconds(100);
constexpr int kErrorsBeforeGivingUp = 20;
constexpr auto kReservationCheck = std::chrono::milliseconds(1);
// Only this part of the pending streams' places is filled at once. The loop then turns, and hears those that have
// spoken.
constexpr size_t kAcceptBatches = 4;

}  // namespace

// Its peer learns that it is dropped, also if a child has been forked meanwhile.
struct Listener::PendingStream {
  explicit PendingStream(tcp::Socket accepted) : socket(std::move(accepted)) {}
  ~PendingStream() { hangUp(socket.descriptor()); }

  tcp::Socket socket;
};

Listener::Listener(const Host& host, const tcp::SocketOptions& options, EventLoop& loop, Log& log)
    : loop_(loop), mostPending_(std::clamp<size_t>(mostDescriptors() / 4, kAcceptBatches, kMostPending)) {
  std::optional<Error> failure;
  for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
    const Rail& rail = host.railOf(endpoint);
    if (rail.isRdma()) continue;
    const Endpoint& local = host.endpoints()[endpoint];
    const auto listen = [&](bool toDevice) {
      auto socket = tcp::Socket::listen({rail.device, local.subnet.address}, options, toDevice);
      const uint16_t port = socket.localAddress().port;
      sockets_.push_back({endpoint, std::move(socket), port, toDevice});
    };
    try {
      listen(/*toDevice=*/false);
      // A link-local IPv6 address is bound to its device anyway.
      if (local.sharing == Sharing::kSeparate && !local.subnet.address.isV6LinkLocal()) listen(/*toDevice=*/true);
    } catch (const Error& error) {
      log.writeOnce(rail.startedDown ? Severity::kInfo : Severity::kWarning,
                    text("{} takes no connections: {}", rail.name, error.what()));
      failure = error;
    }
  }
  if (sockets_.empty()) throw Error(*failure);
}

void Listener::start() {
  for (const Bound& bound : sockets_) loop_.spawn([this, &bound] { return acceptAll(bound.socket); });
}

void Listener::closeInChild() {
  for (Bound& bound : sockets_) bound.socket = {};
}

void Listener::addPorts(std::span<EndpointInfo> endpoints) const {
  for (const Bound& bound : sockets_)
    (bound.toDevice ? endpoints[bound.endpoint].devicePort : endpoints[bound.endpoint].port) = bound.port;
}

void Listener::add(const Secret& secret, End end, const std::shared_ptr<Session>& session) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [](const auto& entry) {
    const auto known = entry.second.lock();
    return !known || known->events.isClosed();
  });
  sessions_.try_emplace({secret, end}, session);  // a handle that is used twice must not displace its connection
}

std::shared_ptr<Session> Listener::find(const Hello& hello) {
  const std::lock_guard lock(mutex_);
  const auto found =
      sessions_.find({hello.secret, hello.purpose == Hello::kToConnector ? End::kSender : End::kReceiver});
  return found == sessions_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<const Secret> Listener::reserve(const Secret& group) {
  auto reservation = std::make_shared<const Secret>(group);
  const std::lock_guard lock(mutex_);
  std::erase_if(reserved_, [](const auto& known) { return known.expired(); });
  reserved_.emplace_back(reservation);
  return reservation;
}

bool Listener::isReserved(const Secret& secret) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(reserved_, [&](const auto& known) {
    const auto group = known.lock();
    return group && isOfGroup(secret, *group);
  });
}

void Listener::failAll(const Error& failure) {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, known] : sessions_) {
    if (const auto session = known.lock(); session && key.second == End::kReceiver) session->fail(failure);
  }
}

Task<> Listener::acceptAll(const tcp::Socket& listening) {
  for (int errors = 0;;) {
    co_await loop_.readable(listening.fd(), Time::max());
    try {
      for (size_t taken = 0; taken < mostPending_ / kAcceptBatches; ++taken) {
        auto accepted = listening.accept();
        if (!accepted) break;
        errors = 0;
        // A peer's Hello is often there already, and then it displaces nobody.
        pending_.push_back(awaitHello(std::move(*accepted)));
        pending_.remove_if(std::mem_fn(&Task<>::done));
        if (pending_.size() > mostPending_) pending_.pop_front();
      }
      continue;
    } catch (const std::exception& caught) {
      if (++errors >= kErrorsBeforeGivingUp) failAll(Error::from(caught));
    }
    co_await loop_.sleep(kPauseAfterError);
  }
}

Task<> Listener::awaitHello(tcp::Socket accepted) {
  const auto stream = std::make_shared<PendingStream>(std::move(accepted));  // a parameter would outlast the task
  const Time deadline = loop_.now() + kHelloTimeout;
  try {
    Hello hello;
    const auto bytes = std::as_writable_bytes(std::span(&hello, 1));
    co_await readAll(loop_, stream->socket, bytes.first(sizeof(Signature)), deadline);
    if (!hello.signature.isBraid()) co_return;
    const bool isOurs = hello.signature.version == kProtocolVersion;
    if (isOurs) co_await readAll(loop_, stream->socket, bytes.subspan(sizeof(Signature)), deadline);
    // A peer that knows a reserved secret may have to wait for any time, and takes no pending stream's place.
    if (isOurs && isReserved(hello.secret)) {
      loop_.spawn([this, stream, hello] { return answer(stream, hello); });
    } else {
      co_await answer(stream, hello);
    }
  } catch (const std::exception&) {
    co_return;  // it is no peer, or one that will report the failure itself
  }
}

Task<> Listener::answer(std::shared_ptr<PendingStream> stream, Hello hello) {
  try {
    while (isReserved(hello.secret)) co_await loop_.sleep(kReservationCheck);
    const std::shared_ptr<Session> session = hello.signature.version == kProtocolVersion ? find(hello) : nullptr;
    const bool isFirst = hello.purpose == Hello::kFirstStream;
    const HelloReply reply{.admitted = session && (isFirst ? session->isListening() : !session->events.isClosed())};
    co_await writeAll(loop_, stream->socket, std::as_bytes(std::span(&reply, 1)));
    if (reply.admitted != 0) loop_.spawn([=] { return Session::serve(session, std::move(stream->socket), isFirst); });
  } catch (const std::exception&) {
    co_return;
  }
}

}  // namespace braid
