#pragma once

#include "handshake/answerer.h"

namespace braid {

// The process's listening sockets, one for each IP endpoint. It admits streams that know an invitation's secret.
//
// Until then a stream is a stranger, which may send one Greeting within kGreetingTimeout. When there are too many, the
// oldest is dropped. So silent ones cannot keep a peer out, and a peer that was too slow dials again.
class Doorway {
 public:
  // And no more than a quarter of the process's descriptors.
  static constexpr size_t kMostStrangers = 1024;

  // The event loop must stop before the doorway goes.
  explicit Doorway(Services& services);

  // Starts to accept. It cannot fail once the constructor has not.
  void open();

  // Adds the ports at which this process listens.
  Introduction withPorts(Introduction mine) const;

  // The invitation holds for as long as the caller keeps it.
  std::shared_ptr<Invitation> invite(Introduction mine, Handle& handle);

 private:
  struct Door {
    size_t endpoint = 0;
    tcp::Socket socket;
    uint16_t port = 0;
  };

  Task<> acceptAll(const tcp::Socket& listener);
  void takeIn(tcp::Socket socket);
  Task<> hear(tcp::Socket stranger);
  // For an admitted stream, which has either.
  Task<> serve(std::shared_ptr<tcp::Socket> socket, std::shared_ptr<Invitation> invitation,
               std::shared_ptr<Envoy> envoy);
  std::shared_ptr<Invitation> find(const Secret& secret);
  void failAll(const Error& failure);

  Services& services_;
  const size_t mostStrangers_;
  std::vector<Door> doors_;
  std::list<Task<>> strangers_;  // the background thread's, oldest first
  std::mutex mutex_;
  std::map<Secret, std::weak_ptr<Invitation>> invitations_;
};

}  // namespace braid
