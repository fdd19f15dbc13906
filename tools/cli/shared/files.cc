#include "cli/shared/files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <set>

#include "common/descriptor.h"
#include "common/error.h"
#include "common/system.h"

namespace braid {

namespace fs = std::filesystem;

std::string readWholeFile(const std::string& path, size_t mostBytes,
                          const std::function<void(std::string_view)>& checkStart) {
  const auto unreadable = [&] { return Error(Fault::kUsage, "{}; check the path", describeErrno(errno)); };
  const auto tooLarge = [&] { return Error(Fault::kUsage, "it is over the limit of {} MiB", mostBytes >> 20); };
  const Descriptor file(path == "-" ? ::dup(STDIN_FILENO)
                                    : ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) throw unreadable();
  if (path != "-" && !S_ISREG(status.st_mode)) {
    // A shell's pipe ends with its writer. Nothing says that a FIFO or a device ever will.
    if (struct statfs system{}; ::fstatfs(file.get(), &system) != 0 || system.f_type != PIPEFS_MAGIC)
      throw Error(Fault::kUsage, "it is not a plain file; name one");
    ::fcntl(file.get(), F_SETFL, 0);
  }
  if (static_cast<size_t>(status.st_size) > mostBytes) throw tooLarge();

  std::string content;
  std::vector<char> block(size_t{1} << 16);
  for (;;) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got == 0) return content;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw unreadable();
    if (content.size() + got > mostBytes) throw tooLarge();
    if (content.empty()) {
      if (checkStart) checkStart({block.data(), static_cast<size_t>(got)});
      content.reserve(status.st_size);
    }
    content.append(block.data(), got);
  }
}

std::vector<std::string> listFiles(const std::vector<std::string>& paths, std::string_view suffix) {
  std::set<std::string> files;
  for (const std::string& path : paths) {
    std::error_code failure;
    if (!fs::is_directory(path, failure)) {
      files.insert(path);
      continue;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(path, failure)) {
      if (entry.path().extension() == suffix && entry.is_regular_file()) files.insert(entry.path());
    }
    if (failure) throw Error(Fault::kUsage, "cannot list {}: {}; run this as the job's user", path, failure.message());
  }
  return {files.begin(), files.end()};
}

void replaceFile(const std::string& path, std::string_view content) {
  if (struct stat status{}; ::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Error(Fault::kUsage, "cannot write '{}', which is not a plain file; name one", path);
  }
  const auto unwritable = [&](int code) {
    return Error(Fault::kSystem, "cannot write {}: {}; name a file in a folder that you can write to", path,
                 describeErrno(code));
  };
  // Nobody can lay a link in wait for this name.
  uint32_t salt = 0;
  fillRandom(std::as_writable_bytes(std::span(&salt, 1)));
  const std::string draft = text("{}.{:08x}.part", path, salt);
  std::FILE* const file = std::fopen(draft.c_str(), "wxe");
  if (!file) throw unwritable(errno);
  const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size();
  if (std::fclose(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int code = errno;
  ::unlink(draft.c_str());
  throw unwritable(code);
}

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
