// What the user has said about the choice of all-to-all. All ranks must have the same.
#pragma once

#include "collectives/schedule/registry.h"
#include "common/settings.h"
#include "tuner/tuning.h"

namespace braid::collective {

struct Policy {
  struct File {
    std::string path;
    Schedule schedule;
  };

  // Throws on a bad value or file.
  static Policy read(const Environment& environment);

  uint64_t digest() const;
  tuner::Shape shapeOf(const Partitions& partitions) const;
  // Holds those of the files that are for so many ranks. Throws if one is wrong, or if `forced` names nothing.
  AlgorithmRegistry makeRegistry(Partitions partitions, int rank) const;

  Settings settings;
  tuner::Tuning tuning;
  std::string forced;  // empty: the selector chooses
  std::vector<File> files;
};

inline constexpr std::string_view kNcclName = "nccl";

}  // namespace braid::collective
