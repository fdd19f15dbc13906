#include <cstdlib>
#include <filesystem>

#include "cli/doctor/checks.h"
#include "common/system.h"
#include "common/topology/pci.h"
#include "net/cm/host.h"

namespace braid::doctor {
namespace {

// In the words of `nvidia-smi topo`, nearest first.
enum Distance { kOneSwitch, kSwitches, kHostBridge, kSameNode, kOtherNode };
constexpr std::array kDistanceNames = {"PIX", "PXB", "PHB", "NODE", "SYS"};

// "16", or "16.0 GT/s PCIe". "Unknown" gives 0.
double leadingNumber(const std::string& file, double otherwise = 0) {
  const auto line = readLine(file);
  return line ? std::clamp(std::strtod(line->c_str(), nullptr), -1.0, 1e3) : otherwise;
}

struct PciLink {
  // `which` is "current" or "max".
  PciLink(const std::string& path, std::string_view which)
      : width(static_cast<int>(leadingNumber(text("{}/{}_link_width", path, which)))),
        gigatransfers(leadingNumber(text("{}/{}_link_speed", path, which))) {}

  // A virtual function reports width 0 or 255.
  bool known() const { return width > 0 && width <= 32 && gigatransfers > 0; }
  double bitsPerSecond() const { return width * gigatransfers * 1e9 * (gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130); }
  std::string words() const { return text("x{} at {:g} GT/s", width, gigatransfers); }

  int width;
  double gigatransfers;
};

std::string parentOf(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string addressOf(const std::string& path) { return path.substr(path.rfind('/') + 1); }
bool isFunction(const std::string& path) { return path.find('/') != std::string::npos && readLine(path + "/class"); }

PciFacts describePci(const std::string& path) {
  if (path.empty()) return {};
  PciFacts facts{addressOf(path), static_cast<int>(leadingNumber(path + "/numa_node", -1))};
  if (const PciLink link(path, "current"); link.known()) {
    facts.width = link.width;
    facts.megatransfers = static_cast<int>(link.gigatransfers * 1000);
  }
  return facts;
}

void checkLinkOf(const Rail& rail, Findings& findings) {
  const PciLink own(rail.pciPath, "current");
  const PciLink best(rail.pciPath, "max");
  std::optional<PciLink> narrowest;
  std::string where;
  for (std::string path = rail.pciPath; isFunction(path); path = parentOf(path)) {
    const PciLink link(path, "current");
    if (!link.known() || (narrowest && link.bitsPerSecond() >= narrowest->bitsPerSecond())) continue;
    narrowest = link;
    where = path == rail.pciPath ? "its PCIe link" : "the PCIe link of bridge " + addressOf(path);
  }
  const bool degraded = own.known() && best.known() && own.bitsPerSecond() < best.bitsPerSecond();
  const std::string able = degraded ? text(" (the card can do {})", best.words()) : "";
  const char* const fix = "reseat the card, or move it to a wider or faster slot; check the slot's BIOS settings";
  if (narrowest && narrowest->bitsPerSecond() < rail.speedMbps * 1e6) {
    findings.addHere(Grade::kWarning, "pcie-link", rail.name,
                     text("{} is {}{}, which carries {} of the port's {}", where, narrowest->words(), able,
                          rateText(narrowest->bitsPerSecond()), rateText(rail.speedMbps * 1e6)),
                     fix);
  } else if (degraded) {
    findings.addHere(Grade::kNote, "pcie-link", rail.name,
                     text("its PCIe link is {}{}, which is still enough for one port", own.words(), able), fix);
  }
}

std::vector<std::string> findGpus(const std::string& sysfsRoot) {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(sysfsRoot + "/bus/pci/devices", absent)) {
    const std::string path = resolvePath(entry.path());
    const bool draws = readLine(path + "/class").value_or("").starts_with("0x03");
    if (draws && readLine(path + "/vendor") == "0x10de") paths.push_back(path);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

Distance distanceBetween(const std::string& gpu, const std::string& nic) {
  if (isNear(gpu, nic)) return parentOf(parentOf(gpu)) == parentOf(parentOf(nic)) ? kOneSwitch : kSwitches;
  const auto bridgeOf = [](const std::string& path) { return path.substr(0, path.find('/', path.rfind("/pci") + 1)); };
  if (bridgeOf(gpu) == bridgeOf(nic)) return kHostBridge;
  return describePci(gpu).numaNode == describePci(nic).numaNode ? kSameNode : kOtherNode;
}

GpuFacts checkGpu(const std::string& path, std::span<const Rail> rails, Findings& findings) {
  GpuFacts gpu{describePci(path)};
  const std::string name = "GPU " + gpu.pci.address;
  // An idle GPU lowers its link's speed, but never its width.
  if (const PciLink best(path, "max"); best.known() && gpu.pci.width != 0 && gpu.pci.width < best.width) {
    findings.addHere(Grade::kWarning, "pcie-link", name,
                     text("its PCIe link is x{}, where the GPU can do x{}", gpu.pci.width, best.width),
                     "reseat the GPU, or move it to a wider slot");
  }
  std::optional<Distance> nearest;
  for (const Rail& rail : rails) {
    if (rail.pciPath.empty()) continue;
    const Distance distance = distanceBetween(path, rail.pciPath);
    if (!nearest || distance < *nearest) gpu.nearestRails.clear();
    nearest = std::min(distance, nearest.value_or(distance));
    if (distance == nearest) gpu.nearestRails.push_back(rail.name);
  }
  if (!nearest) return gpu;
  gpu.distance = kDistanceNames[*nearest];
  if (*nearest <= kSwitches || !rails.front().isRdma()) return gpu;
  findings.addHere(*nearest == kOtherNode ? Grade::kWarning : Grade::kNote, "gpu-distance", name,
                   *nearest == kOtherNode
                       ? "every rail is on another NUMA node, so its traffic crosses between the CPUs"
                       : "no rail shares its PCIe switch, so NCCL may not use GPUDirect for it",
                   "if a nearer NIC is down or left out of NCCL_IB_HCA, bring it in; or see NCCL_NET_GDR_LEVEL");
  return gpu;
}

}  // namespace

void checkPci(const Host& host, const std::string& sysfsRoot, NetworkFacts& facts) {
  for (RailFacts& rail : facts.rails)
    rail.pci = describePci(std::ranges::find(host.rails(), rail.name, &Rail::name)->pciPath);
  // Interfaces behind RDMA ports carry no data while all is well.
  const std::span<const Rail> carriers = host.deviceRails();
  for (const Rail& rail : carriers) {
    if (!rail.pciPath.empty()) checkLinkOf(rail, facts.findings);
  }
  for (const std::string& path : findGpus(sysfsRoot)) facts.gpus.push_back(checkGpu(path, carriers, facts.findings));
}

}  // namespace braid::doctor
