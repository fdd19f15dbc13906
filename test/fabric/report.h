#pragma once

#include "campaign.h"

namespace braid::fabric {

// The median and the worst of each figure over the seeds that ran to their end, and the errors of the others.
// Gives the other sides' figures as percentages of the last one's with the same seed, where that is not 0. Seeds in
// which the last side has pauses, marks or drops are left out.
std::vector<std::vector<Outcome>> relativeToLastSide(const std::vector<std::vector<Outcome>>& outcomes);

std::string formatTable(const std::string& scenario, const SideChoice& side, const std::vector<Outcome>& outcomes);
// The same on one line, with every seed's value. A time that never came is null.
std::string formatJson(const std::string& scenario, const SideChoice& side, const std::vector<Outcome>& outcomes);

}  // namespace braid::fabric
