#include "common/topology/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "common/system.h"
#include "common/text.h"

namespace braid {

int numaNodeOf(const std::string& pciPath) {
  return static_cast<int>(parseInteger(readLine(pciPath + "/numa_node").value_or("")).value_or(-1));
}

// glibc has no wrappers for these calls, and libnuma would be one more library that the plugin needs to load.
PreferredNode::PreferredNode(int node) {
  constexpr int kNodes = 64;
  int mode = MPOL_DEFAULT;
  if (node < 0 || node >= kNodes) return;
  if (::syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) != 0 || mode != MPOL_DEFAULT) return;
  const uint64_t nodes = uint64_t{1} << node;
  changed_ = ::syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, kNodes + 1UL) == 0;
}

PreferredNode::~PreferredNode() {
  if (changed_) ::syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0UL);
}

}  // namespace braid
