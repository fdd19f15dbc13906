#include "collectives/offload/layout.h"

#include <algorithm>
#include <bit>

#include "common/topology/cores.h"

namespace braid::offload {

EngineLayout EngineLayout::of(int rank, int ranks, const Settings& settings, const Environment& environment) {
  constexpr int kUsualWorkers = 4;
  constexpr size_t kUsualPlaneKib = 64 << 10;
  const int spareCores = Cores::ofProcess(environment, settings.sysfsRoot).share(1) - 1;
  const int workers = settings.offloadWorkers.value_or(std::clamp(spareCores, 1, kUsualWorkers));
  const size_t fittingKib = std::clamp<size_t>(std::bit_floor(kUsualPlaneKib / (2 * kPlanes * ranks)), 64, 1024);
  return {.rank = rank,
          .ranks = ranks,
          .workers = std::clamp(ranks - 1, 1, workers),
          .slotBytes = (settings.offloadSlotKib ? *settings.offloadSlotKib : fittingKib) << 10,
          .timeout = std::chrono::milliseconds(settings.offloadTimeoutMs)};
}

}  // namespace braid::offload
