#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <mutex>

#include "cli/doctor/checks.h"
#include "cli/shared/installation.h"
#include "common/net_client.h"
#include "common/system.h"

namespace braid::doctor {
namespace {

constexpr const char* kLetBraidSetThem = "start jobs with `braid run -- COMMAND`, or set what `braid env` prints";

// The files that NCCL would try for the entry of NCCL_NET_PLUGIN that means Braid.
std::vector<std::string> filesNamed(const Environment& environment) {
  for (const std::string_view entry : split(environment.get("NCCL_NET_PLUGIN"), ",")) {
    if (entry.find("braid") != std::string_view::npos) return {std::string(entry), text("libnccl-net-{}.so", entry)};
  }
  return {};
}

void checkChoice(const Environment& environment, bool namesBraid, Findings& findings) {
  const std::string_view plugin = environment.get("NCCL_NET_PLUGIN");
  const std::string_view net = environment.get("NCCL_NET");
  const auto say = [&](Grade grade, std::string what) {
    findings.addHere(grade, "plugin-unused", "", std::move(what), kLetBraidSetThem);
  };
  if (!net.empty() && lowercase(net) != "braid") {
    say(Grade::kWarning, text("NCCL_NET={} makes NCCL pass Braid over", net));
  } else if (plugin.empty()) {
    say(Grade::kNote, "NCCL_NET_PLUGIN is unset here, so NCCL would not ask for Braid");
  } else if (!namesBraid) {
    say(Grade::kWarning, text("NCCL_NET_PLUGIN={} does not name Braid", plugin));
  } else if (net.empty()) {
    say(Grade::kNote, "NCCL_NET is unset, so NCCL would go on in silence if Braid failed to start");
  }
}

// The plugin's first log line gives its version, and its last warning the cause of a failure.
void startPlugin(SoftwareFacts& facts) {
  struct LogFacts {
    std::mutex mutex;
    std::string version;
    std::string warning;
  };
  const auto logged = std::make_shared<LogFacts>();
  driver::setLogSink([logged](ncclDebugLogLevel level, unsigned long /*flags*/, std::string_view line) {
    constexpr std::string_view kLead = "NET/Braid: version ";
    const std::lock_guard lock(logged->mutex);
    if (level == NCCL_LOG_WARN) logged->warning = line;
    if (line.starts_with(kLead)) logged->version = line.substr(kLead.size(), line.find(',') - kLead.size());
  });
  ::setenv("NCCL_DEBUG", "WARN", /*replace=*/0);  // or it would also write its failure to standard error
  const bool started = driver::NetClient(facts.pluginPath).init() == ncclSuccess;
  const std::lock_guard lock(logged->mutex);
  facts.pluginVersion = logged->version;
  if (!started) {
    facts.findings.addHere(Grade::kError, "cannot-start", "", "Braid cannot start: " + logged->warning,
                           "correct that; until then NCCL falls back to its own network, or fails");
  } else if (facts.pluginVersion != BRAID_VERSION) {
    facts.findings.addHere(
        Grade::kWarning, "version-differs", "",
        text("{} is version '{}', and this command is {}", facts.pluginPath, facts.pluginVersion, BRAID_VERSION),
        "remove the other copy of Braid from LD_LIBRARY_PATH, or run the `braid` that came with it");
  }
}

}  // namespace

std::vector<int> checkPlugin(const Environment& environment, SoftwareFacts& facts) {
  std::vector<std::string> files = filesNamed(environment);
  const bool named = !files.empty();
  checkChoice(environment, named, facts.findings);
  if (!named) files = {pluginToLoad()};

  void* library = nullptr;
  std::string cause;
  for (const std::string& file : files) {
    if (library == nullptr) library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    // A path says why it fails itself; a short name, only once it is spelled out.
    if (library == nullptr && (cause.empty() || files.front().find(".so") == std::string::npos)) cause = ::dlerror();
  }
  const link_map* where = nullptr;
  if (library == nullptr || ::dlinfo(library, RTLD_DI_LINKMAP, &where) != 0) {
    facts.findings.addHere(Grade::kError, "plugin-load", "", "NCCL cannot load the plugin: " + cause,
                           named ? kLetBraidSetThem : "install Braid again");
    return {};
  }
  facts.pluginPath = resolvePath(where->l_name);

  std::vector<int> versions;
  for (int version = driver::kOldestVersion; version <= driver::kNewestVersion; ++version) {
    if (::dlsym(library, text("ncclNetPlugin_v{}", version).c_str()) != nullptr) versions.push_back(version);
  }
  if (versions.empty()) {
    facts.findings.addHere(Grade::kError, "plugin-load", "", facts.pluginPath + " is not a net plugin",
                           kLetBraidSetThem);
  } else {
    startPlugin(facts);
  }
  return versions;
}

}  // namespace braid::doctor
