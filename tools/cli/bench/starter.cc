#include "cli/bench/starter.h"

#include <algorithm>
#include <array>

#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr const char* kKeeperFlag = "--as-keeper";

// Under these schedulers, or with an agent of its own as in a Kubernetes MPIJob, mpirun gets where ssh may not.
constexpr std::array kSignsOfMpirun{"PBS_JOBID",
                                    "LSB_JOBID",
                                    "PE_HOSTFILE",
                                    "OMPI_MCA_plm_rsh_agent",
                                    "OMPI_MCA_orte_default_hostfile",
                                    "PRTE_MCA_plm_ssh_agent"};

// Anywhere else mpirun would only call ssh, and need Open MPI on every host.
std::string chooseLauncher(const Environment::Variables& environment, const Starter::IsInstalled& isInstalled) {
  const auto isSet = [&](const char* name) { return environment.contains(name); };
  if (isSet("SLURM_JOB_ID") && isInstalled("srun")) return "srun";
  if (std::ranges::any_of(kSignsOfMpirun, isSet) && isInstalled("mpirun")) return "mpirun";
  for (const char* program : {"ssh", "mpirun", "srun"}) {
    if (isInstalled(program)) return program;
  }
  throw Error(Fault::kUsage, "--hosts needs ssh, mpirun or srun, and none is on PATH; install one, or give --launcher");
}

}  // namespace

Starter::Starter(std::string_view launcher, std::string braid, const Environment::Variables& environment,
                 const IsInstalled& isInstalled)
    : braid_(std::move(braid)) {
  for (const std::string_view word : split(launcher, " \t\n")) words_.emplace_back(word);
  if (words_.empty()) words_ = {chooseLauncher(environment, isInstalled)};
  if (!isInstalled(program())) {
    throw Error(Fault::kUsage, "--launcher: cannot find '{}'; name ssh, mpirun, srun or a program that works like ssh",
                program());
  }
  if (braid_.empty() || braid_[0] == '-' || braid_ == ":") {
    throw Error(Fault::kUsage, "--braid-path: '{}' is not a command; write it like /opt/braid/bin/braid", braid_);
  }
  const std::string base = program().substr(program().rfind('/') + 1);
  if (base.starts_with("mpirun") || base.starts_with("mpiexec")) {  // Debian adds ".openmpi"
    kind_ = kMpirun;
  } else {
    kind_ = base == "srun" ? kSrun : base == "ssh" ? kSsh : kOtherShell;
  }
}

const char* Starter::name() const { return kind_ == kMpirun ? "mpirun" : kind_ == kSrun ? "srun" : "ssh"; }

// A keeper's ranks inherit its cores, so no launcher may bind it.
std::vector<std::string> Starter::command(const Orders& orders) const {
  std::vector<std::string> words = words_;
  const auto add = [&](std::initializer_list<std::string> more) { words.insert(words.end(), more); };
  if (kind_ == kMpirun) {
    if (std::ranges::count(words, "--bind-to") == 0) add({"--bind-to", "none"});
    Orders own = orders;
    for (const Host& host : orders.hosts) {
      if (&host != orders.hosts.data()) add({":"});
      own.hosts = {host};
      add({"-H", host.name, "-n", "1", braid_, "bench", kKeeperFlag, packOrders(own)});
    }
  } else if (kind_ == kSrun) {
    std::string names;
    for (const Host& host : orders.hosts) appendItem(names, host.name, ",");
    // Before the user's options, since srun takes the last of each.
    words.insert(words.begin() + 1, {"--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0"});
    add({text("--nodes={}", orders.hosts.size()), text("--ntasks={}", orders.hosts.size()), "--ntasks-per-node=1",
         "--nodelist=" + names, braid_, "bench", kKeeperFlag, packOrders(orders)});
  } else {
    // After the user's options, since ssh takes the first of each. Many hosts cannot all ask for a password.
    if (kind_ == kSsh) add({"-T", "-o", "BatchMode=yes", "--"});
    add({orders.hosts.front().name, text("exec {} bench {} {}", shellQuoted(braid_), kKeeperFlag, packOrders(orders))});
  }
  return words;
}

}  // namespace braid::bench
