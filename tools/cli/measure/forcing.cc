#include "cli/measure/forcing.h"

#include "abi/tuner_calls.h"

namespace braid {

ncclResult_t nccl::openTuner(const tuner::Layout& layout, ncclDebugLogger_t /*logger*/, void** context) noexcept {
  measure::forcing().layout = layout;
  *context = &measure::forcing();
  return ncclSuccess;
}

std::optional<tuner::Choice> nccl::advise(void* context, const tuner::Call& /*call*/,
                                          const tuner::Offer& offer) noexcept {
  auto& forcing = *static_cast<measure::ForcingTuner*>(context);
  forcing.offer = offer;
  return forcing.choice && offer.has(forcing.choice->method) ? forcing.choice : std::nullopt;
}

void nccl::closeTuner(void* /*context*/) noexcept {}

}  // namespace braid
