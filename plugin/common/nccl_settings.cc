#include "common/nccl_settings.h"

#include <netdb.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

namespace braid {
namespace {

struct Number {
  const char* name;
  int NcclSettings::*member;
  int least;
  int most;
};

constexpr Number kNumbers[] = {
    {"NCCL_SOCKET_RETRY_CNT", &NcclSettings::socketRetries, 0, INT_MAX},
    {"NCCL_SOCKET_RETRY_SLEEP_MSEC", &NcclSettings::socketRetrySleepMs, 0, INT_MAX},
    {"NCCL_SOCKET_RCVBUF", &NcclSettings::socketReceiveBuffer, -1, INT_MAX},
    {"NCCL_SOCKET_SNDBUF", &NcclSettings::socketSendBuffer, -1, INT_MAX},
    {"NCCL_IB_DISABLE", &NcclSettings::ibDisable, INT_MIN, INT_MAX},
    {"NCCL_IB_GID_INDEX", &NcclSettings::gidIndex, -1, 255},
    {"NCCL_IB_ROUTABLE_FLID_GID_INDEX", &NcclSettings::routableGidIndex, 0, 255},
    {"NCCL_IB_ROCE_VERSION_NUM", &NcclSettings::roceVersion, 1, 2},
    {"NCCL_IB_SUBNET_PREFIX_LEN", &NcclSettings::subnetPrefixLength, 1, 32},
    {"NCCL_IB_PKEY", &NcclSettings::partitionKeyIndex, 0, 65535},
    {"NCCL_IB_SL", &NcclSettings::serviceLevel, -1, 15},
    {"NCCL_IB_TC", &NcclSettings::trafficClass, -1, 255},
    {"NCCL_IB_FIFO_TC", &NcclSettings::ctsTrafficClass, -1, 255},
    {"NCCL_IB_TIMEOUT", &NcclSettings::timeout, 0, 255},
    {"NCCL_IB_RETRY_CNT", &NcclSettings::retryCount, 0, 255},
    {"NCCL_IB_QPS_PER_CONNECTION", &NcclSettings::queuePairs, 1, 128},
    {"NCCL_IB_ADAPTIVE_ROUTING", &NcclSettings::adaptiveRouting, -2, INT_MAX},
    {"NCCL_IB_AR_THRESHOLD", &NcclSettings::adaptiveThreshold, 0, INT_MAX},
    {"NCCL_IB_PCI_RELAXED_ORDERING", &NcclSettings::relaxedOrdering, 0, 2},
    {"NCCL_IB_ECE_ENABLE", &NcclSettings::ece, INT_MIN, INT_MAX},
    {"NCCL_IB_MERGE_NICS", &NcclSettings::mergeNics, INT_MIN, INT_MAX},
    {"NCCL_IB_MERGE_VFS", &NcclSettings::mergeVirtualFunctions, INT_MIN, INT_MAX},
    {"NCCL_IB_DEVICE_PCI_ORDER", &NcclSettings::pciOrder, INT_MIN, INT_MAX},
    {"NCCL_IB_DATA_DIRECT", &NcclSettings::dataDirect, INT_MIN, INT_MAX},
    {"NCCL_IB_QUERY_PORT_SPEED", &NcclSettings::queryPortSpeed, INT_MIN, INT_MAX},
    {"NCCL_IB_MQP_RETRY_CNT", &NcclSettings::modifyRetries, 0, INT_MAX},
    {"NCCL_IB_MQP_RETRY_SLEEP_MSEC", &NcclSettings::modifyRetrySleepMs, 0, INT_MAX},
    {"NCCL_IB_MQP_RETRY_ALL", &NcclSettings::modifyRetryAll, INT_MIN, INT_MAX},
};

// The others that read() takes, and the one that only NCCL's own bootstrap needs.
constexpr std::string_view kTexts[] = {"NCCL_SOCKET_IFNAME",  "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA",
                                       "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_SOCKET_MAGIC"};

void noteUnused(const Environment& environment, Log& log) {
  std::string unused;
  for (const auto& [name, value] : environment.variables()) {
    const bool ofTransport = name.starts_with("NCCL_IB_") || name.starts_with("NCCL_SOCKET_") ||
                             name == "NCCL_NSOCKS_PERTHREAD" || name == "NCCL_GDR_FLUSH_DISABLE";
    const bool isRead = std::ranges::count(kTexts, name) != 0 || std::ranges::count(kNumbers, name, &Number::name) != 0;
    if (ofTransport && !isRead && !value.empty()) appendItem(unused, name);
  }
  if (!unused.empty()) log.info("these tune NCCL's own transports, and have no effect on Braid's: {}", unused);
}

void readNumber(const Environment& environment, const Number& number, NcclSettings& settings, Log& log) {
  const std::string value(environment.get(number.name));
  if (value.empty()) return;
  char* end = nullptr;
  const long long parsed = std::strtoll(value.c_str(), &end, 0);  // NCCL takes 0x68, and stops at a bad character
  if (end == value.c_str() || parsed < number.least || parsed > number.most) {
    log.warn("{}='{}' is ignored: use a whole number from {} to {}", number.name, value, number.least, number.most);
    return;
  }
  settings.*number.member = static_cast<int>(parsed);
}

int readFamily(const Environment& environment, const char* name, int fallback, Log& log) {
  const std::string_view value = environment.get(name);
  if (value == "AF_INET") return AF_INET;
  if (value == "AF_INET6") return AF_INET6;
  if (!value.empty()) log.warn("{}='{}' is ignored: use AF_INET or AF_INET6", name, value);
  return fallback;
}

// "host:port", "a.b.c.d:port" or "[v6%interface]:port".
std::optional<Address> resolveRoot(std::string_view root) {
  if (root.empty()) return std::nullopt;
  if (root.front() == '[') return Address::parse(root.substr(1, root.find_first_of("%]") - 1));
  addrinfo* found = nullptr;
  if (getaddrinfo(std::string(root.substr(0, root.find(':'))).c_str(), nullptr, nullptr, &found) != 0) return {};
  const Address address = Address::fromSocket(*found->ai_addr);
  freeaddrinfo(found);
  return address;
}

}  // namespace

NcclSettings NcclSettings::read(const Environment& environment, Log& log) {
  NcclSettings settings;
  for (const Number& number : kNumbers) readNumber(environment, number, settings, log);
  noteUnused(environment, log);
  settings.net = environment.get("NCCL_NET");
  settings.socketInterfaces = environment.get("NCCL_SOCKET_IFNAME");
  settings.socketFamily = readFamily(environment, "NCCL_SOCKET_FAMILY", AF_UNSPEC, log);
  if (settings.socketInterfaces.empty()) settings.rootAddress = resolveRoot(environment.get("NCCL_COMM_ID"));
  settings.hca = environment.get("NCCL_IB_HCA");
  settings.verbsLibrary = environment.get("NCCL_IBVERBS_LIB");
  settings.addressFamily = readFamily(environment, "NCCL_IB_ADDR_FAMILY", AF_INET, log);
  if (const auto range = environment.get("NCCL_IB_ADDR_RANGE"); !range.empty()) {
    settings.addressRange = Subnet::parse(range);
    if (!settings.addressRange || settings.addressRange->address.family() != settings.addressFamily) {
      log.warn("NCCL_IB_ADDR_RANGE='{}' is ignored: use ADDRESS/BITS in the family of NCCL_IB_ADDR_FAMILY", range);
      settings.addressRange.reset();
    }
  }
  return settings;
}

// The timeout is an exponent, and 0 means for ever.
Duration NcclSettings::retryTime() const {
  const Duration each = Duration(4096) * (int64_t{1} << (timeout == 0 ? 31 : std::min(timeout, 31)));
  return each * (std::min(retryCount, 7) + 1);
}

}  // namespace braid
