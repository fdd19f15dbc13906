#include "common/topology/interface_events.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>

namespace braid {

void InterfaceEvents::listen() {
  Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  const sockaddr_nl links{.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
  if (socket && ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&links), sizeof links) == 0)
    socket_ = std::move(socket);
}

void InterfaceEvents::discard() const {
  char first = 0;
  while (::recv(socket_.get(), &first, 1, 0) >= 0 || errno == ENOBUFS) {
  }
}

bool InterfaceEvents::hasLink(const std::string& interface) const {
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (::ioctl(socket_.get(), SIOCGIFFLAGS, &request) != 0) return errno != ENODEV;
  return (request.ifr_flags & IFF_RUNNING) != 0;
}

}  // namespace braid
