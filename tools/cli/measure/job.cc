#include "cli/measure/job.h"

#include <cstdio>

#include "cli/measure/nccl_testbed.h"
#include "cli/measure/rank.h"
#include "cli/ranks/rendezvous.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::measure {
namespace {

ranks::JobLaunch findLaunch(std::string_view command, const JobOptions& options) {
  const auto launch = ranks::detectLaunch({options.rendezvous, text("{} {}", command, options.job)},
                                          Environment::ofProcess().variables());
  if (launch) return *launch;
  throw Error(Fault::kUsage,
              "braid {} needs at least two ranks, one for each GPU; start it with mpirun, srun or "
              "torchrun --no-python, as you would a job",
              command);
}

// Rank 0 serves too, from a process of its own.
Descriptor startOwnRank(ranks::Clock::duration timeout) {
  auto [ours, theirs] = ranks::socketPair();
  const pid_t child = ::fork();
  if (child < 0) throwErrno("start rank 0");
  if (child > 0) return std::move(ours);
  ours = Descriptor();
  std::_Exit(serve(std::move(theirs), timeout));
}

}  // namespace

int runJob(std::string_view command, const JobOptions& options, const std::function<JobWork()>& prepare) {
  const ranks::JobLaunch launch = findLaunch(command, options);
  if (launch.rank != 0) return serve(ranks::joinRankZero(launch, options.timeout), options.timeout);

  ranks::raiseDescriptorLimit();
  const JobWork work = prepare();
  Descriptor own = startOwnRank(options.timeout);  // first, so that it inherits no other rank's socket
  std::vector<Descriptor> sockets = ranks::admitRanks(launch, options.timeout);
  sockets[0] = std::move(own);
  ranks::Coordinator coordinator(std::move(sockets), options.timeout);
  coordinator.awaitHellos();
  for (int rank = 0; rank < coordinator.size(); ++rank) {
    if (!coordinator.hasOtherVersion(rank)) continue;
    throw Error(Fault::kUsage, "{}: {}; install one version on all hosts", coordinator.nameOf(rank),
                coordinator.failureOf(rank).value_or(""));
  }
  NcclTestbed testbed(coordinator, options);
  try {
    const int status = work(testbed);
    std::fflush(stdout);
    testbed.finish();
    return status;
  } catch (const std::exception& error) {
    // While the ranks are still held, since a launcher kills the job when the first of them fails.
    std::fflush(stdout);
    printErrors(text("braid {}", command), error.what());
    return 1;
  }
}

}  // namespace braid::measure
