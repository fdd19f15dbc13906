#include "net/telemetry/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cctype>
#include <cerrno>

#include "common/error.h"

namespace braid::telemetry {

std::string fileSafeHost(const Identity& self) {
  std::string host(self.host.view());
  const auto isOdd = [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-' && letter != '.'; };
  std::replace_if(host.begin(), host.end(), isOdd, '_');
  return host;
}

// All ranks make the folders at once, so only the open has the last word.
Descriptor createWithFolders(const std::string& path, mode_t folderMode) {
  int refusal = 0;
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (::mkdir(path.substr(0, slash).c_str(), folderMode) != 0 && errno != EEXIST && refusal == 0) refusal = errno;
  }
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file) return file;
  const int code = errno == ENOENT && refusal != 0 ? refusal : errno;
  throw Error(Fault::kSystem, "cannot create its file {}: {}", path, describeErrno(code));
}

}  // namespace braid::telemetry
