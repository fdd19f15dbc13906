#include "cli/plan/source.h"

#include <filesystem>

#include "cli/shared/nccl_conf.h"
#include "cli/shared/text.h"
#include "collectives/schedule/builtin.h"
#include "collectives/schedule/checker.h"
#include "collectives/schedule/formats.h"
#include "collectives/schedule/registry.h"
#include "common/settings.h"

namespace braid::plan {
namespace {

using namespace collective;

constexpr int kUsualPartition = 8;

Partitions partitionsOf(const ScheduleSource& source) {
  std::vector<int> sizes;
  for (const std::string_view size : split(source.partitions, ",")) {
    sizes.push_back(parseNumber("--partitions", size, 1, kMostScheduleRanks));
  }
  if (sizes.size() <= 1) {
    if (source.ranks == 0) throw Error(Fault::kUsage, "a built-in schedule fits any number of ranks; give --ranks");
    const std::optional<int> set =
        sizes.empty() ? Settings::readForTuner(asNcclSees(Environment::ofProcess())).partitionSize : sizes[0];
    return Partitions::inRuns(source.ranks, set.value_or(kUsualPartition));
  }
  std::vector<uint64_t> keys;
  for (size_t partition = 0; partition < sizes.size(); ++partition) {
    keys.insert(keys.end(), sizes[partition], partition);
    if (keys.size() > kMostScheduleRanks) throw pastLimit(kMostScheduleRanks, "ranks");
  }
  return Partitions(keys);
}

Schedule scheduleOf(const ScheduleSource& source) {
  std::error_code ignored;
  const bool isFile = std::filesystem::is_regular_file(source.name, ignored);
  if (const auto builtin = isFile ? std::nullopt : Builtin::named(source.name)) {
    return builtin->schedule(partitionsOf(source));
  }
  if (!isFile && source.name == kOffloadName) {
    throw Error(Fault::kUsage, "offload is an engine, not a schedule; run it with braid bench --engine offload");
  }
  if (!source.partitions.empty()) throw Error(Fault::kUsage, "--partitions is for built-in schedules; leave it out");
  return loadSchedule(source.name);
}

}  // namespace

CheckedSchedule CheckedSchedule::from(const ScheduleSource& source) {
  CheckedSchedule checked{scheduleOf(source)};
  try {
    if (source.ranks != 0 && source.ranks != checked.schedule.ranks) {
      throw Error(Fault::kUsage, "it is for {} ranks, not {}; change --ranks", checked.schedule.ranks, source.ranks);
    }
    checked.order = check(checked.schedule);
  } catch (const Error& error) {
    throw error.within(printable(source.name));
  }
  return checked;
}

}  // namespace braid::plan
