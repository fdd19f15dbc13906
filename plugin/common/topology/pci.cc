#include "common/topology/pci.h"

#include "common/system.h"

namespace braid {
namespace {

constexpr std::string_view kFunctionPattern = "dddd:bb:ss.f";

bool endsInFunction(std::string_view path) {
  if (path.size() < kFunctionPattern.size()) return false;
  const std::string_view last = path.substr(path.size() - kFunctionPattern.size());
  return last[4] == ':' && last[7] == ':' && last[10] == '.';
}

// .../pci0000:00/0000:00:01.0/0000:01:00.0 gives .../pci0000:00/0000:00:01.0
std::string_view rootPortOf(std::string_view path) {
  const size_t complex = path.rfind("/pci");
  if (complex == std::string_view::npos) return path;
  const size_t port = path.find('/', complex + 1);
  return port == std::string_view::npos ? path : path.substr(0, path.find('/', port + 1));
}

}  // namespace

std::string pciPathOf(const std::string& classEntry) {
  // A virtio NIC or a sub-function is a child of its PCI function.
  std::string path = resolvePath(classEntry + "/device");
  while (!path.empty() && !endsInFunction(path)) path.resize(path.rfind('/'));
  return path;
}

bool isNear(std::string_view pciPath, std::string_view otherPciPath) {
  return rootPortOf(pciPath) == rootPortOf(otherPciPath);
}

std::string cardPath(std::string pciPath, bool mergeVirtualFunctions) {
  if (!endsInFunction(pciPath)) return pciPath;
  pciPath.back() = '0';
  if (mergeVirtualFunctions) pciPath.replace(pciPath.size() - 4, 2, "00");
  return pciPath;
}

}  // namespace braid
