// Files that are read or written in one piece.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// All of a plain file or a shell's pipe; "-" is standard input. `checkStart` sees the first block, and may throw to
// spare the rest.
std::string readWholeFile(const std::string& path, size_t mostBytes,
                          const std::function<void(std::string_view)>& checkStart = {});

// The paths that are no folders, and in each folder the plain files whose names end so. They come sorted, each once.
std::vector<std::string> listFiles(const std::vector<std::string>& paths, std::string_view suffix);

// A reader sees the old content or the new, and never a part.
void replaceFile(const std::string& path, std::string_view content);

// A file that appears whole or not at all. One that it replaces stays as NAME.old.
class OutputFile {
 public:
  // Throws now if it could not be written later, before minutes of measuring.
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view content) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path writeDraft(std::string_view content) const;

  std::filesystem::path path_;
};

}  // namespace braid
