#pragma once

#include "handshake/answerer.h"

namespace braid {

// The process's listening sockets, one for each IP endpoint. It admits streams that know an invitation's secret.
class Doorway {
 public:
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
  Task<> admit(std::shared_ptr<tcp::Socket> socket);
  std::shared_ptr<Invitation> find(const Secret& secret);
  void failAll(const Error& failure);

  Services& services_;
  std::vector<Door> doors_;
  std::mutex mutex_;
  std::map<Secret, std::weak_ptr<Invitation>> invitations_;
};

}  // namespace braid
