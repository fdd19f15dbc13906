#pragma once

#include "base/environment.h"

namespace braid::env {

// The variables, and those that NCCL adds from NCCL_CONF_FILE or ~/.nccl.conf, and then from /etc/nccl.conf.
Environment asNcclSees(const Environment& environment);

}  // namespace braid::env
