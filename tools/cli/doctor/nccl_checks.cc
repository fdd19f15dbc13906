#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "cli/doctor/checks.h"
#include "cli/shared/installation.h"
#include "cli/shared/process.h"
#include "common/descriptor.h"
#include "common/settings.h"
#include "common/system.h"

namespace braid::doctor {
namespace {

constexpr int release(int minor) { return 20000 + minor * 100; }

constexpr int kFirstUnknownRelease = release(33);
constexpr int kFirstWithRma = release(30) + 7;
constexpr int kGinByProxy = 2;

// The highest ncclNet that a release looks for. Each also takes all from v8 up to that.
int newestNetOf(int version) {
  constexpr std::array kFirstWith = {release(20), release(24), release(26), release(28), release(30)};  // v8 and on
  return 7 + static_cast<int>(std::upper_bound(kFirstWith.begin(), kFirstWith.end(), version) - kFirstWith.begin());
}

// Of a text that starts like "2.28.9".
int versionAtStartOf(std::string_view words) {
  const auto parts = split(words.substr(0, words.find_first_not_of("0123456789.")), ".");
  int version = 0;
  for (const std::string_view part : parts) {
    if (parts.size() != 3 || part.size() > 2) return 0;
    version = version * 100 + static_cast<int>(parseInteger(part).value_or(0));
  }
  return version;
}

// Loading the library could fail for want of CUDA or of its own C++ library, and would run its code.
int versionOf(const std::string& path) {
  constexpr std::string_view kStem = "/libnccl.so.";
  if (const size_t stem = path.rfind(kStem); stem != std::string::npos) {
    if (const int version = versionAtStartOf(path.substr(stem + kStem.size()))) return version;
  }
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return 0;
  void* const mapped = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) return 0;
  constexpr std::string_view kBanner = "NCCL version ";
  int version = 0;
  for (std::string_view rest(static_cast<const char*>(mapped), status.st_size); version == 0;) {
    const void* const found = ::memmem(rest.data(), rest.size(), kBanner.data(), kBanner.size());
    if (found == nullptr) break;
    rest.remove_prefix(static_cast<const char*>(found) - rest.data() + kBanner.size());
    version = versionAtStartOf(rest);
  }
  ::munmap(mapped, status.st_size);
  return version;
}

// The one that the loader would take, and the one that pip has given this Python.
std::vector<NcclFacts> findNccls(const Environment& environment) {
  std::vector<NcclFacts> found;
  const auto take = [&](std::string_view file, const char* source) {
    const std::string path = resolvePath(std::string(file));
    const bool isNew = std::none_of(found.begin(), found.end(), [&](const NcclFacts& one) { return one.path == path; });
    if (!path.empty() && isNew) found.push_back({path, source});
    return !path.empty();
  };
  for (const std::string_view file : split(environment.get("LD_PRELOAD"), ": ")) {
    if (file.find("libnccl.so") != std::string_view::npos && take(file, "LD_PRELOAD")) return found;
  }
  for (const std::string_view folder : split(environment.get("LD_LIBRARY_PATH"), ":")) {
    if (take(text("{}/libnccl.so.2", folder), "LD_LIBRARY_PATH")) break;
  }
  if (found.empty()) {
    const std::string cache = outputOf("/sbin/ldconfig -p 2>/dev/null");
    for (const std::string_view line : split(cache, "\n")) {
      if (line.starts_with("libnccl.so.2 ") && take(line.substr(line.find("=> ") + 3), "system")) break;
    }
  }
  if (const auto file = findPipsNccl()) take(file->string(), "pip");
  return found;
}

void checkRelease(const NcclFacts& nccl, const Environment& environment, const std::vector<int>& netVersions,
                  Grade ifUnfit, Findings& findings) {
  const auto say = [&](Grade grade, Code code, std::string_view what, std::string fix) {
    findings.addHere(grade, code, "", text("NCCL {} ({}) {}", nccl.versionText(), nccl.path, what), std::move(fix));
  };
  const std::string_view plugin = environment.get("NCCL_NET_PLUGIN");
  const int newestNet = newestNetOf(nccl.version);
  if (nccl.version == 0) {
    findings.addHere(ifUnfit, "nccl-version", "", nccl.path + " does not say which NCCL it is",
                     "give --nccl the libnccl.so.2 that your jobs use");
  } else if (nccl.version < release(20)) {
    say(ifUnfit, "nccl-version", "is too old to load Braid", "use NCCL 2.20 or later");
  } else if (!netVersions.empty() && netVersions.front() > newestNet) {
    say(ifUnfit, "nccl-version",
        text("knows ncclNet up to v{}, and this build of Braid starts at v{}", newestNet, netVersions.front()),
        "build Braid with the default BRAID_NET_VERSIONS, or use a newer NCCL");
  } else if ((nccl.version < release(21) && plugin.find(".so") != std::string_view::npos) ||
             (nccl.version < release(27) && plugin.find(',') != std::string_view::npos)) {
    say(ifUnfit, "nccl-version", "takes only one short name in NCCL_NET_PLUGIN",
        "set NCCL_NET_PLUGIN=braid, with Braid's folder in LD_LIBRARY_PATH");
  } else if (nccl.version >= kFirstUnknownRelease) {
    say(Grade::kNote, "nccl-version", "is newer than any that this Braid knows",
        "set NCCL_NET=Braid, so that a job fails if it cannot load Braid");
  }
  const bool forgets = nccl.version >= release(28) && nccl.version < release(30);
  if (forgets && parseInteger(environment.get("NCCL_NET_PLUGIN_REF_COUNT")).value_or(0) < 1) {
    say(Grade::kWarning, "nccl-forgets",
        "forgets the plugin's name when its last communicator ends, and makes the next one without Braid",
        "set NCCL_NET_PLUGIN_REF_COUNT=1, as `braid run` does");
  }
}

void checkOneSided(const Environment& environment, SoftwareFacts& facts) {
  try {
    if (!Settings::readForTuner(environment).oneSided) return;
  } catch (const Error&) {
    return;  // the check of the settings names it
  }
  for (const NcclFacts& nccl : facts.nccls) {
    if (nccl.version == 0 || nccl.version >= kFirstWithRma) continue;
    facts.findings.addHere(Grade::kWarning, "one-sided-unused", "",
                           text("NCCL {} ({}) cannot give Braid its puts and signals", nccl.versionText(), nccl.path),
                           "use NCCL 2.30.7 or later, or leave out --one-sided");
  }
  if (parseInteger(environment.get("NCCL_GIN_TYPE")) != kGinByProxy) {
    facts.findings.addHere(Grade::kWarning, "one-sided-unused", "",
                           "NCCL may take a GIN backend of its own, so that kernels' puts bypass Braid",
                           "set NCCL_GIN_TYPE=2, as `braid run --one-sided` does");
  }
}

}  // namespace

std::string NcclFacts::versionText() const {
  return version == 0 ? "unknown" : text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

void checkNccl(const Environment& environment, const DoctorOptions& options, const std::vector<int>& netVersions,
               SoftwareFacts& facts) {
  // One that was merely found may not be the one that jobs use.
  const Grade ifUnfit = options.nccl.empty() ? Grade::kWarning : Grade::kError;
  if (options.nccl.empty()) {
    facts.nccls = findNccls(environment);
  } else if (const std::string path = resolvePath(options.nccl); !path.empty()) {
    facts.nccls = {{path, "--nccl"}};
  }
  if (facts.nccls.empty()) {
    facts.findings.addHere(options.nccl.empty() ? Grade::kNote : Grade::kError, "nccl-missing", "",
                           options.nccl.empty() ? "neither the loader nor python3 has an NCCL, so none was checked"
                                                : "there is no " + options.nccl,
                           "run this in your job's environment, or give --nccl the libnccl.so.2 that it uses");
  }
  for (NcclFacts& nccl : facts.nccls) {
    nccl.version = versionOf(nccl.path);
    checkRelease(nccl, environment, netVersions, ifUnfit, facts.findings);
  }
  checkOneSided(environment, facts);
}

}  // namespace braid::doctor
