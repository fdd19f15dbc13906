#include "collectives/schedule/policy.h"

#include "collectives/schedule/formats.h"
#include "common/fingerprint.h"

namespace braid::collective {

Policy Policy::read(const Environment& environment) {
  const Settings settings = Settings::readForTuner(environment);
  Policy policy{settings, tuner::Tuning::readWithoutRules(environment), settings.allToAll};
  if (lowercase(policy.forced) == "auto") policy.forced.clear();
  for (const std::string_view name : {kNcclName, kOffloadName}) {
    if (lowercase(policy.forced) == name) policy.forced = name;
  }
  if (const auto builtin = within("BRAID_ALLTOALL", [&] { return Builtin::named(policy.forced); })) {
    policy.forced = builtin->name();
  }
  for (const std::string_view entry : split(settings.schedules, ":")) {
    const std::string path(entry);
    policy.files.push_back({path, within("BRAID_SCHEDULES", [&] { return loadSchedule(path); })});
  }
  return policy;
}

uint64_t Policy::digest() const {
  std::string all =
      text("{}\n{}\n{} {}", tuning.meaning(), forced, settings.offloadSlotKib.value_or(0), settings.scratchKib);
  for (const File& file : files) all += text("\n{}", file.schedule.digest());
  return fingerprint(all);
}

tuner::Shape Policy::shapeOf(const Partitions& partitions) const {
  return tuner::Shape::of(partitions.layout(), tuning.partitionSize, tuning.profile.partitionSize);
}

AlgorithmRegistry Policy::makeRegistry(Partitions partitions, int rank) const {
  AlgorithmRegistry registry(std::move(partitions), rank);
  bool forOthers = false;  // a job's communicators differ in size, and a file fits only some
  std::string names;
  for (const File& file : files) {
    if (file.schedule.ranks == registry.partitions().ranks()) {
      registry.add(within("BRAID_SCHEDULES", [&] { return registry.prepare(file.schedule, file.path); }));
    } else {
      forOthers |= forced.substr(0, forced.find('#')) == plainNameOf(file.schedule);
    }
  }
  if (forced.empty() || forced == kNcclName) return registry;
  const CollectiveAlgorithm* const algorithm = registry.find(forced);
  if (algorithm != nullptr ? algorithm->plan.collective == Collective::kAllToAll : forOthers) return registry;
  for (const CollectiveAlgorithm* loaded : registry.loadedAllToAlls()) names += loaded->name + ", ";
  throw Error(Fault::kUsage, "BRAID_ALLTOALL: '{}' is no all-to-all; use auto, nccl, offload, {}{}", printable(forced),
              names, kBuiltinNames);
}

}  // namespace braid::collective
