// Schedules: what the checker accepts can be lowered, and is accepted again after either writer.
#include "../unit/collectives/samples.h"
#include "collectives/schedule/checker.h"
#include "collectives/schedule/execution_plan.h"
#include "collectives/schedule/formats.h"
#include "target.h"

namespace braid::collective {
namespace {

using fuzz::require;
using fuzz::Seed;

constexpr std::string_view kBetweenFiles = "<<>>";
constexpr uint64_t kMostChunksTried = 100'000;  // more would only make the runs slow

Schedule parseFiles(const std::vector<std::string>& files) {
  return parseChakra(
      static_cast<int>(files.size()), [&](int rank) { return files[rank]; }, "file");
}

std::string runSchedule(const std::function<Schedule()>& parse) {
  Schedule schedule;
  StepOrder order;
  try {
    schedule = parse();
    for (const uint64_t scratch : schedule.scratchChunks) {
      if ((scratch + schedule.outputChunks()) * schedule.ranks > kMostChunksTried) return "large";
    }
    order = check(schedule);
  } catch (const Error& error) {
    require(error.fault() == Fault::kUsage && std::strlen(error.what()) < 4096, "a refusal is short, and the user's");
    return printable(error.what());
  }
  require(lower(schedule, order).size() == static_cast<size_t>(schedule.ranks), "each rank gets a plan");
  if (schedule.steps.empty()) return "empty";
  if (std::ranges::any_of(schedule.steps, &Step::reads)) check(parseFiles(formatChakra(schedule, order)));
  if (schedule.collective != Collective::kTraffic) check(parseMsccl(formatMsccl(schedule, order), "written"));
  return text("proved {}", nameOf(schedule.collective));
}

std::string runMsccl(std::string_view input) {
  return runSchedule([&] { return parseMsccl(input, "file"); });
}

std::string runChakra(std::string_view input) {
  std::vector<std::string> files;
  for (size_t start = 0, end = 0; start <= input.size(); start = end + kBetweenFiles.size()) {
    end = std::min(input.find(kBetweenFiles, start), input.size());
    files.emplace_back(input.substr(start, end - start));
  }
  return runSchedule([&] { return parseFiles(files); });
}

std::vector<Seed> mscclSeeds() {
  std::vector<Seed> seeds;
  for (const std::string& xml : samples::all(2)) seeds.push_back({"<?xml version='1.0'?><!-- a -->" + xml, "proved"});
  seeds.push_back({samples::ringAllReduce(3, false), "proved allreduce"});
  return seeds;
}

std::vector<Seed> chakraSeeds() {
  std::vector<Seed> seeds;
  const auto add = [&](const Schedule& schedule) {
    const std::vector<std::string> files = formatChakra(schedule, check(schedule));
    seeds.push_back({files[0] + std::string(kBetweenFiles) + files[1], "proved"});
  };
  for (const std::string& xml : samples::all(2)) add(parseMsccl(xml, "file"));
  Schedule traffic = parseMsccl(samples::pairsAllToAll(2, false), "file");
  traffic.collective = Collective::kTraffic;
  for (Step& step : traffic.steps) step.action = step.communicates() ? step.action : StepAction::kWait;
  add(traffic);
  return seeds;
}

}  // namespace
}  // namespace braid::collective

namespace braid::fuzz {

const Target kMsccl{"msccl", collective::runMsccl, collective::mscclSeeds};
const Target kChakra{"chakra", collective::runChakra, collective::chakraSeeds};

}  // namespace braid::fuzz
