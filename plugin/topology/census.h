// Counts the processes of this kernel that run Braid, even in other containers. They share its cores, and a launcher
// does not always say how many they are.
#pragma once

#include "base/descriptor.h"

namespace braid {

// Each holds a read lock on a random byte of one inode. That leaves no file behind, and ends with the process.
class Census {
 public:
  // The default is the one inode that containers have in common, unless they have their own users.
  explicit Census(const char* path = "/proc/self/ns/user");

  // With this process. 1 where the kernel cannot tell.
  int count() const;

 private:
  Descriptor inode_;
};

}  // namespace braid
