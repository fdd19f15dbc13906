#pragma once

#include <list>
#include <map>

#include "net/cm/channel.h"
#include "net/cm/host.h"
#include "net/transport/transport.h"

namespace braid {

class Session;

// The process's listening sockets, one for each IP endpoint and a second in a shared subnet. It passes each stream that
// knows a secret to its Session.
//
// Until then a stream is pending, and may send one Hello within kHelloTimeout. When there are too many, the oldest is
// dropped. So silent ones cannot keep a peer out, and a peer that was too slow dials again.
class Listener {
 public:
  // They also take no more than a quarter of the process's descriptors.
  static constexpr size_t kMostPending = 1024;

  // The event loop must stop before the listener goes.
  Listener(const Host& host, const tcp::SocketOptions& options, EventLoop& loop, Log& log);

  // Starts to accept. It cannot fail once the constructor has not.
  void start();
  // For a forked child. Its copies would go on taking calls after the parent's death, which would then seem stopped.
  void closeInChild();
  // Fills in the ports at which this process listens.
  void addPorts(std::span<EndpointInfo> endpoints) const;
  // The session gets its peer's streams for as long as anyone keeps it. Any thread may call this.
  void add(const Secret& secret, End end, const std::shared_ptr<Session>& session);
  // While anyone keeps the result, a stream whose secret is one of this group's waits for its session.
  std::shared_ptr<const Secret> reserve(const Secret& group);

 private:
  struct Bound {
    size_t endpoint = 0;
    tcp::Socket socket;
    uint16_t port = 0;
    bool toDevice = false;
  };

  struct PendingStream;

  Task<> acceptAll(const tcp::Socket& listening);
  Task<> awaitHello(tcp::Socket accepted);
  Task<> answer(std::shared_ptr<PendingStream> stream, Hello hello);
  std::shared_ptr<Session> find(const Hello& hello);
  bool isReserved(const Secret& secret);
  void failAll(const Error& failure);

  EventLoop& loop_;
  const size_t mostPending_;
  std::vector<Bound> sockets_;
  std::list<Task<>> pending_;  // the background thread's, oldest first
  std::mutex mutex_;
  std::map<std::pair<Secret, End>, std::weak_ptr<Session>> sessions_;
  std::vector<std::weak_ptr<const Secret>> reserved_;
};

}  // namespace braid
