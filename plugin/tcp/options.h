#pragma once

#include <string>

#include "common/descriptor.h"
#include "common/nccl_settings.h"
#include "common/settings.h"

namespace braid::tcp {

// What every stream is given. Accepted streams inherit it from their listener.
struct Options {
  // Throws if the kernel refuses the congestion control that was asked for.
  static Options choose(const Settings& settings, const NcclSettings& nccl);

  void applyTo(const Descriptor& socket) const;

  int sendBuffer = -1;
  int receiveBuffer = -1;
  std::string congestionControl;  // empty: the system's
};

void setOption(const Descriptor& socket, int level, int name, int value);

}  // namespace braid::tcp
