// How a process names and makes the files that it leaves behind.
#pragma once

#include <sys/types.h>

#include "common/descriptor.h"
#include "net/telemetry/identity.h"

namespace braid::telemetry {

// The host's name, with nothing in it that means something in a path.
std::string fileSafeHost(const Identity& self);

// Creates a file that only this user can read, and any folders that it lacks. Throws if it exists.
Descriptor createWithFolders(const std::string& path, mode_t folderMode);

}  // namespace braid::telemetry
