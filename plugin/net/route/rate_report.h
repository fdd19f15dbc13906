// A PeerComparison's report as a control message.
//
// `serial` is the rate's logarithm, in steps of 2%. `value` has the utilisation above a bit for a relayed rate, and
// `lane` tells how many processes share the rail.
#pragma once

#include <algorithm>
#include <cmath>

#include "net/cc/peer_comparison.h"
#include "net/transport/events.h"

namespace braid {

inline constexpr double kRateStepsInDoubling = 32;
inline constexpr double kUtilisationSteps = (ControlMessage::kValues >> 1) - 1;

inline ControlMessage encodeRate(uint32_t route, const PeerComparison::Report& report, int sharers) {
  const auto utilisation = static_cast<uint32_t>(std::lround(kUtilisationSteps * std::min(report.utilisation, 1.0)));
  return {.kind = ControlMessage::kRate,
          .route = route,
          .serial = static_cast<uint32_t>(std::lround(kRateStepsInDoubling * std::log2(1 + report.rate))),
          .value = utilisation << 1 | (report.isRelayed ? 1 : 0),
          .lane = sharers % kMaxLanesPerRoute};
}

// A process's rate says little of a rail that it shares with more others than here, or fewer.
inline std::optional<PeerComparison::Report> decodeRate(const ControlMessage& message, int sharers) {
  if (message.lane != sharers % kMaxLanesPerRoute) return std::nullopt;
  return PeerComparison::Report{std::exp2(message.serial / kRateStepsInDoubling),
                                (message.value >> 1) / kUtilisationSteps, (message.value & 1) != 0};
}

}  // namespace braid
