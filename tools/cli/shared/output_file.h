#pragma once

#include <filesystem>
#include <string_view>

namespace braid {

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
