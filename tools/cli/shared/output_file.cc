#include "cli/shared/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "common/error.h"

namespace braid {

namespace fs = std::filesystem;

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  if (!path_.has_filename() || (fs::exists(path_) && !fs::is_regular_file(path_))) {
    throw Error(Fault::kUsage, "cannot write '{}', which is not a plain file; name one", path_.string());
  }
  fs::remove(writeDraft({}));
}

void OutputFile::write(std::string_view content) const {
  const fs::path draft = writeDraft(content);
  if (fs::exists(path_)) fs::copy_file(path_, path_.string() + ".old", fs::copy_options::overwrite_existing);
  fs::rename(draft, path_);
}

fs::path OutputFile::writeDraft(std::string_view content) const {
  fs::path draft = text("{}.{}.part", path_.string(), ::getpid());
  std::ofstream file(draft, std::ios::binary);
  file << content;
  file.close();
  if (file) return draft;
  const std::string cause = describeErrno(errno);
  ::unlink(draft.c_str());
  throw Error(Fault::kUsage, "cannot write {}: {}; name a file that can be written there", path_.string(), cause);
}

}  // namespace braid
