// A job that goes over TCP in place of something faster runs, and may crawl for days before anyone looks.
#pragma once

#include "net/cm/host.h"

namespace braid {

// Both are for a host that has found no RDMA port. The first throws if its user has asked for more than TCP, or has a
// fabric that NCCL could use without Braid.
void refuseDowngrade(const Host& host);
// This is for where NCCL's own transport would go over TCP too.
void warnOfDowngrade(const Host& host, Log& log);

// Whether /sys lists any RDMA device, even one that this process cannot open.
bool hasRdmaDevices(const std::string& sysfsRoot);

}  // namespace braid
