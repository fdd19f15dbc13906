#pragma once

#include <string_view>
#include <vector>

#include "common/settings.h"

namespace braid {

// Reads the value of BRAID_ROUTES, such as "mlx5_0:1 gid=3 weight=4 lanes=2, 10.0.1.7 weight=1".
std::vector<NamedRoute> parseNamedRoutes(std::string_view value);

}  // namespace braid
