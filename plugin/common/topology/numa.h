#pragma once

#include <string>

namespace braid {

// The NUMA node of a PCI function, or -1 if sysfs names none.
int numaNodeOf(const std::string& pciPath);

// While this lives, the pages that this thread is the first to touch come from that node. A policy that the user has
// set stands.
class PreferredNode {
 public:
  explicit PreferredNode(int node);
  ~PreferredNode();
  PreferredNode(const PreferredNode&) = delete;
  PreferredNode& operator=(const PreferredNode&) = delete;

 private:
  bool changed_ = false;
};

}  // namespace braid
