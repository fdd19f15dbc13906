// The tuner that `braid tune` is to NCCL. It notes what NCCL tells it, and imposes the choice under trial.
#pragma once

#include "tuner/choice.h"
#include "tuner/shape.h"

namespace braid::measure {

// NCCL calls a tuner from the thread that calls NCCL, or from one that this thread waits for.
struct ForcingTuner {
  std::optional<tuner::Layout> layout;
  tuner::Offer offer;  // the latest
  std::optional<tuner::Choice> choice;
};

inline ForcingTuner& forcing() {
  static ForcingTuner only;
  return only;
}

}  // namespace braid::measure
