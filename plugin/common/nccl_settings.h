// NCCL's own variables for selection and addressing, with NCCL's defaults and meanings.
#pragma once

#include <optional>
#include <string>

#include "common/address.h"
#include "common/environment.h"
#include "common/log.h"

namespace braid {

struct NcclSettings {
  // As in NCCL, a value that makes no sense leaves the default; here it also gets a warning.
  static NcclSettings read(const Environment& environment, Log& log);

  // How long a queue pair of NCCL's own would retry a packet.
  Duration retryTime() const;

  std::string net;  // NCCL_NET

  // NCCL_SOCKET_*
  std::string socketInterfaces;
  int socketFamily = AF_UNSPEC;
  int socketRetries = 34;
  int socketRetrySleepMs = 100;
  int socketReceiveBuffer = -1;
  int socketSendBuffer = -1;
  std::optional<Address> rootAddress;  // from NCCL_COMM_ID

  // NCCL_IB_*
  int ibDisable = 0;
  std::string hca;
  std::string verbsLibrary;  // from NCCL_IBVERBS_LIB
  int gidIndex = -1;
  int routableGidIndex = 1;
  int roceVersion = 2;
  int addressFamily = AF_INET;
  std::optional<Subnet> addressRange;
  int subnetPrefixLength = 24;
  int partitionKeyIndex = 0;
  int serviceLevel = -1;
  int trafficClass = -1;
  int ctsTrafficClass = -1;
  int timeout = 20;
  int retryCount = 7;
  int queuePairs = 0;        // 0: unset
  int adaptiveRouting = -2;  // below 0: on for InfiniBand only
  int adaptiveThreshold = 8192;
  int relaxedOrdering = 2;
  int ece = 1;
  int mergeNics = 1;
  int mergeVirtualFunctions = 1;
  int pciOrder = 1;
  int dataDirect = 1;
  int queryPortSpeed = 1;
  int modifyRetries = 34;
  int modifyRetrySleepMs = 100;
  int modifyRetryAll = 0;
};

}  // namespace braid
