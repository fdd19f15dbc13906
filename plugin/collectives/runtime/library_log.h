#pragma once

#include "common/log.h"

namespace braid::collective {

// NCCL lends its log only to plugins, so this one goes to standard error. Only warnings, unless NCCL_DEBUG is INFO.
Log& libraryLog();

}  // namespace braid::collective
