#pragma once

#include <string>

#include "common/descriptor.h"

namespace braid {

// The kernel's word that some interface has changed.
class InterfaceEvents {
 public:
  // The descriptor stays empty if netlink is not allowed.
  void listen();
  const Descriptor& descriptor() const { return socket_; }
  // Takes the waiting events. Some may have been dropped, so the caller asks hasLink() of all that it cares about.
  void discard() const;

  bool hasLink(const std::string& interface) const;

 private:
  Descriptor socket_;
};

}  // namespace braid
