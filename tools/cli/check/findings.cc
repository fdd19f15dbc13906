#include "cli/check/findings.h"

#include "cli/measure/sampling.h"
#include "cli/shared/chart.h"
#include "cli/shared/text.h"

namespace braid::check {
namespace {

using measure::Difference;

std::string tableOf(const measure::SpeedComparison& speed) {
  constexpr std::array<std::string_view, 3> kMarks{"", "  faster", "  SLOWER"};
  std::string table = text("\n{:>12}{:>12}{:>12}{:>9}\n", nameOf(speed.op), "stock us", "Braid us", "speedup");
  for (const measure::SizeComparison& size : speed.sizes) {
    table += text("{:>12}{:>12.1f}{:>12.1f}{:>9.2f}{}\n", bytesLabel(static_cast<double>(size.bytes)),
                  measure::median(size.baselineUs), measure::median(size.candidateUs), size.speedup(),
                  kMarks[static_cast<size_t>(size.difference())]);
  }
  return table;
}

std::string sharesOf(const measure::NetworkUse& use) {
  std::string shares;
  for (const auto& [name, rdma, sent] : use.rails) {
    if (sent == 0) continue;
    appendItem(shares, text("{} ({}) {:.0f}%", printable(name), rdma ? "RDMA" : "TCP",
                            100 * static_cast<double>(sent) / static_cast<double>(use.sent())));
  }
  return shares;
}

std::string_view verdictOnSpeed(const std::vector<measure::SpeedComparison>& speeds) {
  const auto any = [&](Difference difference) {
    return std::ranges::any_of(speeds, [&](const measure::SpeedComparison& speed) { return speed.has(difference); });
  };
  if (any(Difference::kFaster)) {
    if (any(Difference::kSlower)) return "Braid is faster at some sizes, and slower at others";
    const bool gainsAtLargest = std::ranges::any_of(speeds, [](const measure::SpeedComparison& speed) {
      return speed.sizes.back().difference() == Difference::kFaster;
    });
    return gainsAtLargest ? "Braid is faster here" : "Braid is faster at smaller sizes, and gains no bandwidth here";
  }
  return any(Difference::kSlower) ? "Braid gains nothing here, and is slower at some sizes"
                                  : "Braid gains no speed here, and costs none";
}

// In the order of Failover.
constexpr std::array<std::string_view, 4> kFailoverLines{
    "", "Failover was not tested: no route went down in time.\n",
    "A route went down, and DID NOT COME BACK in time. If the port was late, try a longer --failover.\n",
    "A route went down and came back, and the values stayed right.\n"};

}  // namespace

std::string formatFindings(const Findings& findings) {
  std::string report;
  for (const measure::SpeedComparison& speed : findings.speeds) report += tableOf(speed);
  report += text("\nBraid sent by {}.\n", sharesOf(findings.use));
  report += kFailoverLines[static_cast<size_t>(findings.failover)];
  if (findings.use.failovers != 0)
    report += text("A LINK FAILED meanwhile, with {}. `braid report` names it.\n",
                   counted(findings.use.failovers, "failover"));
  if (findings.use.fallbackBytes != 0)
    report += "Some bytes went OVER TCP, for want of an RDMA route. `braid doctor` says why.\n";
  report += text("\nVerdict: all values are right. {}.", verdictOnSpeed(findings.speeds));
  if (!findings.networkIsSound()) report += " But the network is not sound.";
  for (const measure::SpeedComparison& speed : findings.speeds)
    report += text("\n  {}: {}", nameOf(speed.op), describe(speed));
  return report;
}

}  // namespace braid::check
