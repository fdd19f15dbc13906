#pragma once

#include "net/telemetry/publisher.h"

namespace braid::telemetry {

// One line on what Braid has done for this process, or nothing if it has carried nothing. The spans are by rail.
std::string summarize(const Identity& self, std::span<const Rail> rails, std::span<const RailStatus> statuses,
                      std::span<const Mitigations> mitigations, const Totals& totals);

}  // namespace braid::telemetry
