#include "cli/top/segment.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <memory>

#include "common/descriptor.h"
#include "common/error.h"
#include "net/telemetry/counters_layout.h"

namespace braid::top {
namespace {

std::vector<int> numberedEntries(const std::string& folder) {
  std::vector<int> numbers;
  const auto close = [](DIR* listing) { ::closedir(listing); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()));
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (const std::optional<int64_t> number = parseInteger(entry->d_name)) numbers.push_back(static_cast<int>(*number));
  }
  return numbers;
}

std::string targetOf(const std::string& link) {
  std::array<char, 64> target;
  const ssize_t length = ::readlink(link.c_str(), target.data(), target.size());
  return {target.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

std::string statusField(pid_t pid, std::string_view label) {
  std::ifstream status(text("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::string(trim(line.substr(label.size())));
  }
  return {};
}

}  // namespace

bool SegmentHolder::holds() const {
  struct stat status {};
  return targetOf(link) == telemetry::kCountersLink && ::stat(link.c_str(), &status) == 0 && status.st_ino == inode;
}

bool SegmentHolder::isStopped() const { return lowercase(statusField(pid, "State:")).starts_with('t'); }

pid_t SegmentHolder::innerPid() const {
  const std::string pids = statusField(pid, "NSpid:");
  return static_cast<pid_t>(parseInteger(pids.substr(pids.find_last_of(" \t") + 1)).value_or(pid));
}

bool SegmentHolder::sharesOurNetwork() const {
  return targetOf(text("/proc/{}/ns/net", pid)) == targetOf("/proc/self/ns/net");
}

std::vector<SegmentHolder> holdersIn(pid_t pid) {
  std::vector<SegmentHolder> holders;
  for (const int descriptor : numberedEntries(text("/proc/{}/fd", pid))) {
    std::string link = text("/proc/{}/fd/{}", pid, descriptor);
    struct stat status {};
    if (targetOf(link) != telemetry::kCountersLink || ::stat(link.c_str(), &status) != 0 || status.st_size == 0)
      continue;
    holders.push_back({pid, std::move(link), status.st_ino, status.st_uid});
  }
  return holders;
}

std::vector<pid_t> allPids() { return numberedEntries("/proc"); }

MappedSegment::MappedSegment(const SegmentHolder& holder) {
  // Pinned before it is opened, since the process may have put a device behind that number meanwhile.
  const Descriptor pinned(::open(holder.link.c_str(), O_PATH | O_CLOEXEC));
  const std::string ours = text("/proc/self/fd/{}", pinned.get());
  struct stat status {};
  if (!pinned || ::fstat(pinned.get(), &status) != 0) throwErrno("find its counters");
  if (!S_ISREG(status.st_mode) || targetOf(ours) != telemetry::kCountersLink) {
    throw Error(Fault::kUsage, "its counters are not Braid's");
  }
  const Descriptor file(::open(ours.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) throwErrno("open its counters");
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0) {
    throw Error(Fault::kUsage, "its counters are not sealed");
  }
  const size_t size = std::min<size_t>(status.st_size, sizeof(telemetry::Segment));
  const void* const start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) throwErrno("map its counters");
  bytes_ = {static_cast<const std::byte*>(start), size};
}

MappedSegment::~MappedSegment() { ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size()); }

bool MappedSegment::isSetUp() const { return reinterpret_cast<const telemetry::Preamble*>(bytes_.data())->magic != 0; }

}  // namespace braid::top
