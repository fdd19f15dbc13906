#include "abi/tuner_calls.h"

#include <cstdlib>

#include "abi/process.h"
#include "abi/process_tuning.h"
#include "tuner/tuner.h"

namespace braid::nccl {
namespace {

void sayOfTuner(Severity severity, const std::string& words) { say(severity, NCCL_TUNING, "tuner: " + words); }

void warnOfRegistrationRules(const tuner::Tuning& tuning) {
  const auto rule = std::ranges::find_if(tuning.rules, [](const auto& each) { return each.registered.has_value(); });
  if (rule == tuning.rules.end()) return;
  sayOfTuner(Severity::kWarning,
             text("the rule at line {} of {} depends on regBuff, so the job will hang if its ranks register their "
                  "buffers differently; use -1 unless they never do",
                  rule->line, tuning.rulesPath));
}

void tellOfUnsuppliedVariables(const tuner::Profile& profile) {
  std::string missing;
  for (const auto& [name, value] : profile.variables) {
    if (std::getenv(name.c_str()) == nullptr && suppliedVariable(name) == nullptr) {
      appendItem(missing, text("{}={}", name, value));
    }
  }
  if (missing.empty()) return;
  sayOfTuner(Severity::kInfo, text("NCCL does not get the profile's {}; start all ranks with braid run, "
                                   "or set NCCL_ENV_PLUGIN=braid on all (NCCL 2.28.7 or later)",
                                   missing));
}

}  // namespace

ncclResult_t openTuner(const tuner::Layout& layout, ncclDebugLogger_t logger, void** context) noexcept {
  return guarded([&] {
    useLogger(logger);
    const tuner::Tuning& tuning = starting("Braid's tuner", processTuning);
    auto opened = std::make_unique<tuner::Tuner>(tuning, layout);
    sayOfTuner(Severity::kInfo, text("{}, {}", opened->shape().describe(), tuning.describe()));
    static std::atomic_flag cautioned;
    if (!cautioned.test_and_set()) {
      warnOfRegistrationRules(tuning);
      tellOfUnsuppliedVariables(tuning.profile);
    }
    *context = opened.release();
  });
}

std::optional<tuner::Choice> advise(void* context, const tuner::Call& call, const tuner::Offer& offer) noexcept {
  return static_cast<const tuner::Tuner*>(context)->choose(call, offer);
}

void closeTuner(void* context) noexcept { delete static_cast<tuner::Tuner*>(context); }

}  // namespace braid::nccl
