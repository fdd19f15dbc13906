#include "net/telemetry/incident_file.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <utility>

#include "common/error.h"
#include "net/telemetry/files.h"
#include "net/telemetry/incident_layout.h"

namespace braid::telemetry {
namespace {

using std::chrono::system_clock;

// Names start with this, so their order and their age need no call to the file system.
std::string stampedName(system_clock::time_point time) {
  return text("braid-{:%Y%m%dT%H%M%S}Z-", fmt::gmtime(system_clock::to_time_t(time)));
}

void writeAll(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0) throwErrno("write to its file");
    bytes.remove_prefix(count);
  }
}

}  // namespace

// The file is closed in between, which is when NFS shows it to other hosts. A long job's is renewed daily, so that its
// latest lines are not deleted for the age of its first.
void IncidentFile::append(std::string_view lines) {
  const bool hasRoom = bytes_ < kIncidentFileBytes && system_clock::now() < startedAt_ + std::chrono::days(1);
  Descriptor file(hasRoom ? ::open(path_.c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1);
  const bool isNew = !file;
  if (isNew) file = startFile();
  const bool endedTorn = std::exchange(torn_, true);
  if (endedTorn && !isNew) writeAll(file, "\n");
  writeAll(file, lines);
  torn_ = false;
  bytes_ += lines.size();
  if (isNew) prune();
}

Descriptor IncidentFile::startFile() {
  const auto now = system_clock::now();
  const std::string path = text("{}/{}{}_{}-{:016x}-{}{}", folder_, stampedName(now), fileSafeHost(self_), self_.pid,
                                self_.process, ++files_, kIncidentSuffix);
  Descriptor file = createWithFolders(path, S_IRWXU);
  try {
    writeAll(file, header_);
  } catch (const Error&) {
    ::unlink(path.c_str());  // on a full disk, the older files are all that there will be
    throw;
  }
  if (!previous_.empty()) ::unlink(previous_.c_str());
  previous_ = std::exchange(path_, path);
  startedAt_ = now;
  bytes_ = header_.size();
  return file;
}

void IncidentFile::prune() const {
  const std::string oldest = stampedName(system_clock::now() - kIncidentsKeptFor);
  const std::string host = fileSafeHost(self_) + '_';
  const auto remove = [&](const std::string& name) {
    const std::string path = folder_ + '/' + name;
    if (struct stat status{}; path != path_ && ::lstat(path.c_str(), &status) == 0 && status.st_uid == ::geteuid())
      ::unlink(path.c_str());
  };
  std::set<std::string> ofHost;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    const bool isStamped = name.size() > oldest.size() && name.compare(oldest.size() - 2, 2, "Z-") == 0;
    if (!isStamped || !name.starts_with("braid-") || !name.ends_with(kIncidentSuffix)) continue;
    if (name < oldest) {
      remove(name);
    } else if (name.compare(oldest.size(), host.size(), host) == 0) {
      ofHost.insert(name);
    }
  }
  for (; ofHost.size() > kIncidentFilesOfHost; ofHost.erase(ofHost.begin())) remove(*ofHost.begin());
}

}  // namespace braid::telemetry
