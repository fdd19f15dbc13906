// The GPU's copies and sums, as PTX that the driver compiles. So the build needs no CUDA, and any GPU from Pascal fits.
#pragma once

#include <array>

#include "collective/executor.h"

namespace braid::collective {

// A kernel's one parameter, within CUDA's 4 KiB. Row y of the grid works on piece y.
using PieceTable = std::array<Piece, 160>;

inline constexpr const char* kCopyKernel = "copy";

// Null for the 8-bit floats. A sum's pieces must be aligned to its type.
const char* sumKernelFor(Type type);

std::string kernelSource();

// If %from and %to are aligned to the unit, this covers as many whole units as are left after %done. The body works
// between %f and %t, and moves %at on.
std::string loopOverUnits(size_t unit, std::string_view body);

}  // namespace braid::collective
