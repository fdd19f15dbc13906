// What one rank learns about its host, and sends to rank 0.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/doctor/finding.h"

namespace braid::doctor {

struct EnvVariable {
  std::string name;
  std::string value;

  void fields(auto& visit) { visit(name, value); }
};

struct PciFacts {
  std::string address;  // empty for a virtual device
  int numaNode = -1;
  int width = 0;  // 0 where sysfs does not say
  int megatransfers = 0;

  void fields(auto& visit) { visit(address, numaNode, width, megatransfers); }
};

// One of the plugin's endpoints: a rail, with the address that it uses there.
struct RailFacts {
  bool isRdma() const { return kind != "tcp"; }

  std::string name;
  std::string kind;  // "infiniband", "roce" or "tcp"
  std::string address;
  int prefix = 0;  // of all 128 bits
  int gidIndex = -1;
  int roceVersion = 0;
  int speedMbps = 0;
  int mtu = 0;
  bool gpuDirect = false;
  PciFacts pci;

  void fields(auto& visit) {
    visit(name, kind, address, prefix, gidIndex, roceVersion, speedMbps, mtu, gpuDirect, pci);
  }
};

struct GpuFacts {
  PciFacts pci;
  std::string distance;  // to the nearest rails: PIX, PXB, PHB, NODE or SYS
  std::vector<std::string> nearestRails;

  void fields(auto& visit) { visit(pci, distance, nearestRails); }
};

inline constexpr int64_t kUnlimited = -1;

struct Limits {
  int64_t lockedBytes = 0;
  int64_t descriptors = 0;
  int64_t sharedMemoryBytes = 0;

  void fields(auto& visit) { visit(lockedBytes, descriptors, sharedMemoryBytes); }
};

struct NetworkFacts {
  bool known = false;
  std::vector<EnvVariable> settings;  // the BRAID_* and NCCL_* variables, less those that Braid refuses
  std::string tuner;                  // in words
  std::string tunerDigest;
  std::string summary;  // as in the plugin's first log line; empty if it cannot start
  std::vector<RailFacts> rails;
  std::vector<std::string> downPorts;  // RDMA ports and interfaces that are there, but have no link
  std::vector<GpuFacts> gpus;
  int trafficClass = -1;
  Limits limits;
  Findings findings;

  void fields(auto& visit) {
    visit(known, settings, tuner, tunerDigest, summary, rails, downPorts, gpus, trafficClass, limits, findings);
  }
};

struct NcclFacts {
  std::string path;
  std::string source;  // how it was found
  int version = 0;     // as ncclGetVersion counts; 0 if unknown

  std::string versionText() const;
  void fields(auto& visit) { visit(path, source, version); }
};

struct SoftwareFacts {
  std::string pluginPath;
  std::string pluginVersion;
  std::vector<NcclFacts> nccls;
  Findings findings;

  void fields(auto& visit) { visit(pluginPath, pluginVersion, nccls, findings); }
};

struct RankFacts {
  std::string host;
  std::string bootId;  // tells apart machines of one name
  NetworkFacts network;
  SoftwareFacts software;

  void fields(auto& visit) { visit(host, bootId, network, software); }
};

}  // namespace braid::doctor
