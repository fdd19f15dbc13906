#include "collectives/schedule/formats.h"

#include <unistd.h>

#include "common/text_file.h"

namespace braid::collective {
namespace {

constexpr std::string_view kTraceSuffix = ".et";
constexpr std::string_view kAdvice = "give an MSCCL XML file, or a Chakra file named PREFIX.RANK.et";

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::optional<std::string> chakraPrefixOf(const std::string& path) {
  if (!exists(path) && exists(chakraFile(path, 0))) return path;
  if (!path.ends_with(kTraceSuffix)) return std::nullopt;
  const std::string stem = path.substr(0, path.size() - kTraceSuffix.size());
  const size_t dot = stem.rfind('.');
  if (dot != std::string::npos && parseInteger(stem.substr(dot + 1))) return stem.substr(0, dot);
  if (exists(chakraFile(stem, 0))) return stem;
  throw Error(Fault::kUsage,
              "{}: a Chakra schedule has a file for each rank; name them PREFIX.0.et, PREFIX.1.et and so on",
              printable(path));
}

Schedule loadChakra(const std::string& prefix) {
  int ranks = 1;
  while (exists(chakraFile(prefix, ranks))) {
    if (++ranks > kMostScheduleRanks) throw pastLimit(kMostScheduleRanks, "ranks").within(printable(prefix));
  }
  size_t bytes = 0;
  const auto contentOf = [&](int rank) {
    std::string content = readSmallFile(chakraFile(prefix, rank), kAdvice, kMostScheduleBytes);
    bytes += content.size();
    if (bytes > kMostScheduleBytes) throw pastLimit(kMostScheduleBytes, "bytes in its files").within(printable(prefix));
    return content;
  };
  return parseChakra(ranks, contentOf, prefix);
}

}  // namespace

Schedule loadSchedule(const std::string& path) {
  if (const std::optional<std::string> prefix = chakraPrefixOf(path)) return loadChakra(*prefix);
  return parseMsccl(readSmallFile(path, kAdvice, kMostScheduleBytes), path);
}

std::string chakraFile(std::string_view prefix, int rank) { return text("{}.{}{}", prefix, rank, kTraceSuffix); }

uint64_t chunksPerBlockOf(const Geometry& geometry, uint64_t chunks) {
  if (chunks > kMostChunks) throw pastLimit(kMostChunks, "chunks in its buffers");
  if (chunks == 0 || chunks % geometry.outputBlocks() != 0) {
    throw Error(Fault::kUsage, "{} among {} ranks cannot have {} chunks; give a multiple of {}",
                nameOf(geometry.collective), geometry.ranks, chunks, geometry.outputBlocks());
  }
  return chunks / geometry.outputBlocks();
}

}  // namespace braid::collective
