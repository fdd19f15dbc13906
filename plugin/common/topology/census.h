// Counts the processes that run Braid on the same cores as this one, even from other containers. A launcher does not
// always say how many they are.
#pragma once

#include <cstdint>

#include "common/descriptor.h"

namespace braid {

// Each holds a read lock on a random byte of one inode. That leaves no file behind, and ends with the process.
class Census {
 public:
  // Only processes of one `team` count each other. The default is the one inode that containers have in common, unless
  // they have their own users.
  explicit Census(uint64_t team, const char* path = "/proc/self/ns/user");

  // With this process. 1 where the kernel cannot tell.
  int count() const;

 private:
  void signIn() const;

  Descriptor inode_;
  off_t first_;  // of the team's bytes
  off_t own_ = 0;
};

}  // namespace braid
