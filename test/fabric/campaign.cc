#include "campaign.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <iomanip>

#include "common/descriptor.h"
#include "common/error.h"

namespace braid::fabric {
namespace {

// A child leaves its figures, or its error, in a file in memory.
struct Child {
  Descriptor file;
  Outcome* outcome;

  std::string path() const { return text("/proc/self/fd/{}", file.get()); }
};

[[noreturn]] void runTrial(const Campaign& campaign, const Scenario& scenario, const SideChoice& side,
                           const Child& child) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::ofstream file(child.path());
  const auto leave = [&](int status) {
    file.close();
    _exit(status);  // stock NCCL cannot be taken down, and nothing else needs to be
  };
  try {
    for (const auto& [name, value] : side.variables) setenv(name.c_str(), value.c_str(), 1);
    TrialOptions options = campaign.trial;
    options.network.seed = child.outcome->seed;
    Trial trial(options, side.isStock ? stockSide(campaign.stockLibrary) : braidSide(side.variables, options.verbose),
                side.isStock);
    scenario(trial);
    for (const Figure& figure : trial.finish()) {
      file << std::quoted(figure.name) << ' ' << std::quoted(figure.unit) << ' '
           << (figure.better == Figure::Better::kHigher) << text(" {}\n", figure.value);
    }
    leave(0);
  } catch (const std::exception& error) {
    file << error.what();
    leave(1);
  }
  std::abort();
}

void collect(const Child& child, int status) {
  std::ifstream file(child.path());
  if (status != 0) {
    std::getline(file, child.outcome->error, '\0');
    if (WIFSIGNALED(status)) child.outcome->error = text("killed by a signal: {}", strsignal(WTERMSIG(status)));
    if (child.outcome->error.empty()) child.outcome->error = text("exited with status {}", WEXITSTATUS(status));
    return;
  }
  std::string name;
  std::string unit;
  std::string value;
  for (bool higher = false; file >> std::quoted(name) >> std::quoted(unit) >> higher >> value;) {
    child.outcome->figures.push_back(
        {name, unit, higher ? Figure::Better::kHigher : Figure::Better::kLower, std::stod(value)});
  }
}

void awaitOne(std::map<pid_t, Child>& children) {
  int status = 0;
  const pid_t pid = wait(&status);
  if (pid < 0) throwErrno("wait for a trial");
  if (const auto ended = children.extract(pid)) collect(ended.mapped(), status);
}

}  // namespace

SideChoice SideChoice::parse(const std::string& written) {
  const size_t colon = std::min(written.find(':'), written.size());
  const std::string name = written.substr(0, colon);
  if (name != "braid" && name != "stock")
    throw std::invalid_argument("a side is braid or stock, not " + printable(name));
  SideChoice side{written, name == "stock"};
  for (const std::string_view setting :
       split(std::string_view(written).substr(std::min(colon + 1, written.size())), ",")) {
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string_view::npos) {
      throw std::invalid_argument("a side's setting is VAR=VALUE, not " + printable(setting));
    }
    side.variables[std::string(setting.substr(0, equals))] = setting.substr(equals + 1);
  }
  return side;
}

std::vector<std::vector<Outcome>> runTrials(const Campaign& campaign, const Scenario& scenario) {
  std::vector<std::vector<Outcome>> outcomes(campaign.sides.size(), std::vector<Outcome>(campaign.seeds));
  std::map<pid_t, Child> children;
  for (size_t side = 0; side < outcomes.size(); ++side) {
    for (uint64_t seed = campaign.firstSeed; Outcome & outcome : outcomes[side]) {
      while (std::cmp_greater_equal(children.size(), campaign.jobs)) awaitOne(children);
      outcome.seed = seed++;
      Child child{Descriptor(memfd_create("figures", MFD_CLOEXEC)), &outcome};
      const pid_t pid = child.file ? fork() : -1;
      if (pid < 0) throwErrno("start a trial");
      if (pid == 0) runTrial(campaign, scenario, campaign.sides[side], child);
      children.emplace(pid, std::move(child));
    }
  }
  while (!children.empty()) awaitOne(children);
  return outcomes;
}

}  // namespace braid::fabric
