#include "net/telemetry/summary.h"

namespace braid::telemetry {
namespace {

// In the order of Mitigation.
constexpr std::array<std::string_view, kMitigationNames.size()> kRemedies{
    "spreading over more network paths", "borrowing other rails", "keeping to one rail",
    "changing TCP's congestion control"};

double payloadOf(const RailStatus& status) { return static_cast<double>(status.sent + status.received); }

}  // namespace

std::string summarize(const Identity& self, std::span<const Rail> rails, std::span<const RailStatus> statuses,
                      std::span<const Mitigations> mitigations, const Totals& totals) {
  double payload = 0;
  for (const RailStatus& status : statuses) payload += payloadOf(status);
  if (payload == 0) return {};

  std::string shares;
  std::string gains;
  for (size_t rail = 0; rail < rails.size(); ++rail) {
    if (const double share = payloadOf(statuses[rail]) / payload; share != 0) {
      appendItem(shares, text("{} {:.0f}%{}", rails[rail].name, 100 * share, statuses[rail].slow ? " (slow)" : ""));
    }
    for (size_t kind = 0; kind < kRemedies.size(); ++kind) {
      const MitigationRecord& one = mitigations[rail][kind];
      if (one.active == 0 || one.rateWithout == 0) continue;
      gains += text("; {} made {} {:.2f} times as fast", kRemedies[kind], rails[rail].name,
                    static_cast<double>(one.rateWith) / static_cast<double>(one.rateWithout));
    }
  }
  const uint64_t failovers = totals.failovers;
  const std::string faults =
      failovers == 0 ? "needed no failover"
                     : text("failed over {} time{} (see `braid report`)", failovers, failovers == 1 ? "" : "s");
  return text("summary of {}: moved {:.3f} GB over {}; {}{}",
              self.rank == kNoRank ? text("process {}", self.pid) : text("rank {}", self.rank), payload / 1e9, shares,
              faults, gains);
}

}  // namespace braid::telemetry
