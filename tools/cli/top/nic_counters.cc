#include "cli/top/nic_counters.h"

#include <charconv>
#include <span>

#include "common/system.h"
#include "common/text.h"

namespace braid::top {
namespace {

struct KnownCounters {
  std::string_view folder;
  std::string_view kind;
  std::string_view names;
};

// Drivers name their hw_counters as they like. These are those of mlx5, bnxt_re, irdma, efa and rxe.
constexpr KnownCounters kOfPorts[] = {
    {"counters", "pause", "port_xmit_wait"},
    {"counters", "drop", "port_xmit_discards excessive_buffer_overrun_errors"},
    {"counters", "error", "symbol_error port_rcv_errors link_error_recovery link_downed"},
    {"hw_counters", "congestion",
     "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets rx_cnp_pkts tx_cnp_pkts rx_ecn_marked_pkts cnpSent "
     "cnpHandled RxECNMrkd"},
    {"hw_counters", "retransmit",
     "roce_adp_retrans local_ack_timeout_err packet_seq_err implied_nak_seq_err out_of_sequence duplicate_request "
     "rnr_nak_retry_err to_retransmits seq_err_naks_rcvd RetransSegs retrans_pkts completer_retry_err rcvd_seq_err "
     "out_of_seq_request"},
    {"hw_counters", "drop", "out_of_buffer rx_roce_discards rx_drops"},
    {"hw_counters", "error", "rx_icrc_encapsulated max_retry_exceeded retry_exceeded_err"},
};

constexpr KnownCounters kOfInterfaces[] = {
    {"statistics", "drop", "rx_dropped tx_dropped rx_missed_errors"},
    {"statistics", "error", "rx_errors tx_errors"},
    {".", "error", "carrier_down_count"},
};

// The name comes from another process, and must not lead out of its folder.
bool isFileName(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == std::string_view::npos;
}

void readKnown(const std::string& device, std::span<const KnownCounters> known, std::vector<NicCounter>& counters) {
  for (const auto& [folder, kind, names] : known) {
    for (const std::string_view name : split(names, " ")) {
      const std::string line = readLine(text("{}/{}/{}", device, folder, name)).value_or("");
      uint64_t total = 0;
      // A port without a performance agent says "N/A (no PMA)".
      if (std::from_chars(line.data(), line.data() + line.size(), total).ec != std::errc()) continue;
      counters.push_back({std::string(name), std::string(kind), total});
    }
  }
}

}  // namespace

std::vector<NicCounter> readNicCounters(const std::string& sysfsRoot, const telemetry::RailRecord& rail) {
  std::vector<NicCounter> counters;
  const std::string_view device = rail.device.view();
  if (!isFileName(device)) return counters;
  if (rail.kind == telemetry::RailKind::kIp) {
    readKnown(text("{}/class/net/{}", sysfsRoot, device), kOfInterfaces, counters);
  } else {
    readKnown(text("{}/class/infiniband/{}/ports/{}", sysfsRoot, device, rail.port), kOfPorts, counters);
  }
  return counters;
}

}  // namespace braid::top
