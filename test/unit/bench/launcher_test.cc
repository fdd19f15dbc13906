// What the commands make of each launcher's variables.
#include "cli/ranks/launcher.h"

#include <gtest/gtest.h>

#include <tuple>

#include "common/error.h"

namespace braid::ranks {
namespace {

using Variables = Environment::Variables;

JobLaunch launchOf(const Variables& environment, const LaunchFlags& flags = {}) {
  return detectLaunch(flags, environment).value_or(JobLaunch{"none"});
}

Variables with(Variables changes, Variables base) {
  changes.merge(base);
  return changes;
}

const Variables kTorchrun{{"TORCHELASTIC_RUN_ID", "x"}, {"RANK", "3"},         {"WORLD_SIZE", "4"},
                          {"LOCAL_WORLD_SIZE", "2"},    {"MASTER_ADDR", "n1"}, {"MASTER_PORT", "29500"}};
const Variables kSrun{{"SLURM_PROCID", "1"},
                      {"SLURM_STEP_NUM_TASKS", "2"},
                      {"SLURM_STEP_NODELIST", "n[07-08]"},
                      {"SLURM_JOB_ID", "9"},
                      {"SLURM_STEP_ID", "0"}};
const Variables kMpirun{{"OMPI_COMM_WORLD_RANK", "2"},
                        {"OMPI_COMM_WORLD_SIZE", "3"},
                        {"OMPI_MCA_orte_local_daemon_uri", "77.1;tcp://10.0.0.1,10.0.1.1:4000;tcp6://[::1]:1"}};

TEST(Launcher, TorchrunAvoidsItsOwnStore) {
  const JobLaunch launch = launchOf(kTorchrun);
  EXPECT_EQ(std::tie(launch.rank, launch.ranks, launch.place.hosts.at(0)), std::make_tuple(3, 4, "n1"));
  EXPECT_EQ(launch.place.ports.at(0), 29501);
  EXPECT_EQ(launchOf(with({{"MASTER_PORT", "65535"}}, kTorchrun)).place.ports.back(), 65534);
  EXPECT_EQ(launchOf(with({{"LOCAL_WORLD_SIZE", "4"}}, kTorchrun)).place.kind, RendezvousPoint::kLocal);
}

TEST(Launcher, SrunMeetsOnItsFirstNode) {
  EXPECT_EQ(launchOf(kSrun).place.hosts.at(0), "n07");
  EXPECT_NE(launchOf(kSrun).job, launchOf(with({{"SLURM_STEP_ID", "1"}}, kSrun)).job);
  EXPECT_EQ(firstSlurmHost("login,n[1-2]"), "login");
  EXPECT_EQ(firstSlurmHost("r[3,5]n[01-04]-ib,x"), "r3n01-ib");
}

TEST(Launcher, MpirunAcrossHostsUsesItsDaemonsAddresses) {
  EXPECT_EQ(launchOf(kMpirun).place.kind, RendezvousPoint::kFile);
  EXPECT_EQ(launchOf(kMpirun).place.hosts, (std::vector<std::string>{"10.0.0.1", "10.0.1.1"}));
  const RendezvousPoint named = launchOf(kMpirun, {.rendezvous = "[fd00::1]:7"}).place;
  EXPECT_EQ(std::tie(named.hosts.at(0), named.ports), std::make_tuple("fd00::1", std::vector{7}));
}

TEST(Launcher, InnermostLauncherWins) {
  EXPECT_EQ(launchOf(with(kTorchrun, kSrun)).launcher, "torchrun");
  EXPECT_EQ(launchOf(with({{"RANK", "0"}, {"WORLD_SIZE", "8"}}, with(kMpirun, kSrun))).launcher, "mpirun");
  EXPECT_EQ(launchOf({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).launcher, "none");  // a batch script
  EXPECT_EQ(launchOf(with({{"SLURM_STEP_NUM_TASKS", "1"}}, kSrun), {.ownRanks = true}).launcher, "none");
}

TEST(Launcher, ContradictionsAreRefused) {
  EXPECT_THROW(launchOf(kMpirun, {.ownRanks = true}), Error);
  EXPECT_THROW(launchOf(with({{"RANK", "4"}}, kTorchrun)), Error);
  EXPECT_THROW(launchOf({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), Error);
  for (const char* bad : {"host", ":1", "host:", "host:0", "host:65536"}) {
    EXPECT_THROW(launchOf(kMpirun, {.rendezvous = bad}), Error) << bad;
  }
}

}  // namespace
}  // namespace braid::ranks
