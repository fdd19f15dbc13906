// Schedules as files: MSCCL-IR XML, and Chakra execution traces. docs/reference/schedules.md describes both.
#pragma once

#include <functional>

#include "collectives/schedule/checker.h"

namespace braid::collective {

inline constexpr size_t kMostScheduleBytes = size_t{1} << 30;  // of all its files

// Reads an XML file, or the set PREFIX.RANK.et by its prefix or by any of its files. The result is not checked.
Schedule loadSchedule(const std::string& path);

// `file` is for errors.
Schedule parseMsccl(std::string_view content, std::string_view file);
std::string formatMsccl(const Schedule& schedule, const StepOrder& order);

std::string chakraFile(std::string_view prefix, int rank);
Schedule parseChakra(int ranks, const std::function<std::string(int rank)>& contentOf, std::string_view prefix);
// One file's content for each rank.
std::vector<std::string> formatChakra(const Schedule& schedule, const StepOrder& order);

// What both readers make of a file's count of chunks for the larger buffer.
uint64_t chunksPerBlockOf(const Geometry& geometry, uint64_t chunks);

}  // namespace braid::collective
