#include "cli/plan/plan.h"

#include <cstdio>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "cli/plan/drawing.h"
#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "collectives/schedule/formats.h"

namespace braid::plan {
namespace {

using namespace collective;
using Json = nlohmann::ordered_json;

constexpr int kSchemaVersion = 1;

void print(std::string_view content) {
  if (std::fwrite(content.data(), 1, content.size(), stdout) != content.size() || std::fflush(stdout) != 0) {
    throwErrno("write to standard output");
  }
}

std::string verdictOn(const Schedule& schedule) {
  if (schedule.collective == Collective::kTraffic) {
    return text("It cannot deadlock, and each send meets a receive of its size.\n{}\n", kTrafficNotice);
  }
  return text("It cannot deadlock or race, and leaves every chunk where {} says.\n", nameOf(schedule.collective));
}

void writeChakra(const CheckedSchedule& checked, std::string prefix) {
  if (prefix.empty()) throw Error(Fault::kUsage, "Chakra has a file for each rank; give -o PREFIX");
  for (const std::string_view ending : {".0.et", ".et"}) {
    if (prefix.ends_with(ending)) prefix.resize(prefix.size() - ending.size());
  }
  const int ranks = checked.schedule.ranks;
  if (std::filesystem::exists(chakraFile(prefix, ranks))) {
    throw Error(Fault::kUsage, "{} would be read as one more rank; remove those files, or give another prefix",
                chakraFile(prefix, ranks));
  }
  const std::vector<std::string> files = formatChakra(checked.schedule, checked.order);
  for (int rank = 0; rank < ranks; ++rank) OutputFile(chakraFile(prefix, rank)).write(files[rank]);
  printError(text("braid plan: wrote {} to {}", chakraFile(prefix, 0), chakraFile(prefix, ranks - 1)));
}

}  // namespace

int check(const ScheduleSource& source, bool json) {
  Json report{{"schema_version", kSchemaVersion}, {"ok", true}, {"error", nullptr}};
  try {
    const CheckedSchedule checked = CheckedSchedule::from(source);
    const Schedule& schedule = checked.schedule;
    const bool traffic = schedule.collective == Collective::kTraffic;
    report.update({{"name", schedule.name},
                   {"collective", nameOf(schedule.collective)},
                   {"ranks", schedule.ranks},
                   {"chunks_per_block", traffic ? Json() : Json(schedule.chunksPerBlock)},
                   {"in_place", schedule.inPlace},
                   {"out_of_place", schedule.outOfPlace},
                   {"steps", schedule.steps.size()}});
    if (!json) print(text("{}\n{}", summaryOf(schedule), verdictOn(schedule)));
  } catch (const Error& error) {
    report.update({{"ok", false}, {"error", error.what()}});
    printError(text("braid plan: {}", error.what()));
  }
  if (json) print(report.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n");
  return report["ok"] ? 0 : 1;
}

int show(const ScheduleSource& source, std::optional<int> rank, const std::string& svgPath) {
  const CheckedSchedule checked = CheckedSchedule::from(source);
  std::vector<ExecutionPlan> rankPlans = lower(checked.schedule, checked.order);
  if (rank >= checked.schedule.ranks) {
    throw Error(Fault::kUsage, "--rank is {}, but the ranks are 0 to {}; lower it", *rank, checked.schedule.ranks - 1);
  }
  if (rank) rankPlans = {rankPlans[*rank]};
  if (svgPath.empty()) {
    print(drawText(checked.schedule, rankPlans));
  } else {
    OutputFile(svgPath).write(drawSvg(checked.schedule, rankPlans));
  }
  return 0;
}

int write(const ScheduleSource& source, const std::string& format, const std::string& path) {
  const std::string kind = !format.empty() ? lowercase(format) : path.ends_with(".et") ? "chakra" : "msccl";
  if (kind != "msccl" && kind != "chakra") throw Error(Fault::kUsage, "--format is '{}'; use msccl or chakra", format);
  const CheckedSchedule checked = CheckedSchedule::from(source);
  if (kind == "chakra") {
    writeChakra(checked, path);
  } else if (path.empty()) {
    print(formatMsccl(checked.schedule, checked.order));
  } else {
    OutputFile(path).write(formatMsccl(checked.schedule, checked.order));
  }
  return 0;
}

}  // namespace braid::plan
