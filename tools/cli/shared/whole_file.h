// Files that are read or written in one piece.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace braid {

// All of a file or a pipe; "-" is standard input. `checkStart` sees the first block, and may throw to spare the rest.
std::string readWholeFile(const std::string& path, size_t mostBytes,
                          const std::function<void(std::string_view)>& checkStart = {});

// A reader sees the old content or the new, and never a part.
void replaceFile(const std::string& path, std::string_view content);

}  // namespace braid
