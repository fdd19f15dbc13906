// Snapshots as JSON, and the joining of several hosts'. Pure.
#pragma once

#include <span>

#include "cli/top/waits.h"

namespace braid::top {

inline constexpr int kSnapshotSchema = 1;

inline constexpr size_t kMostSnapshotsBytes = size_t{256} << 20;  // of a file
inline constexpr size_t kMostSnapshotValues = 2'000'000;          // of one snapshot
inline constexpr size_t kDeepestSnapshot = 16;

// One line of ASCII.
std::string formatJson(const Snapshot& snapshot, const std::vector<RootCause>& roots);

// One snapshot after another, perhaps behind the labels of `srun --label`. Throws Error, with the line.
std::vector<Snapshot> readSnapshots(std::span<const std::byte> bytes);

// Of a process or a rail that is in several, the latest holds.
Snapshot join(std::vector<Snapshot> snapshots);

}  // namespace braid::top
