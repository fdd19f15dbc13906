#pragma once

#include <string>

#include "common/cuda/context.h"
#include "net/staging/copy_context.h"

namespace braid::gpu {

std::unique_ptr<CopyContext> makeCopyContext(const std::string& cudaLibrary, std::shared_ptr<PrivateContext> context);

}  // namespace braid::gpu
