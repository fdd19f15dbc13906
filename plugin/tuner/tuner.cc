#include "tuner/tuner.h"

namespace braid::tuner {

Tuner::Tuner(const Tuning& tuning, const Layout& layout)
    : shape_(Shape::of(layout, tuning.partitionSize, tuning.profile.partitionSize)) {}

std::optional<Choice> Tuner::choose(const Call&, const Offer&) const noexcept { return std::nullopt; }

}  // namespace braid::tuner
