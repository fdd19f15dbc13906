// collective-job MODE [ARGUMENT...]: uses libbraid.so as a program would, on real CUDA and NCCL or on their stand-in.
//
//   check [COLLECTIVE:RANKS:PATH...]   every schedule against NCCL and the host, and these files too
//   shim PATH                          ncclAlltoAll through that shim
//   meet [PATH...]                     one all-to-all, after rank i has loaded the ith file
//   one-sided                          windows, signals, calls back to back and an abort, with the offload engine
//   absent                             two ranks that each wait for what the other never does
//   time BYTES                         every algorithm and the selector, up to so many bytes for each peer
//
// It is one rank under mpirun. With JOB_FAKE naming the stand-in, it is JOB_THREADS ranks. They meet in JOB_FOLDER.
// JOB_PLUGIN is then the net plugin, which NCCL would have loaded.
#include <sched.h>

#include <cstdio>
#include <cstdlib>

#include "job_rank.h"

namespace braid::job {
namespace {

void load(const std::string& file) {
  libraries.push_back(::dlopen(file.c_str(), RTLD_NOW));
  require(libraries.back() != nullptr, "cannot load " + file);
}

void runRank(int rank, int ranks, const std::string& mode, const std::vector<std::string>& arguments) try {
  const size_t mostBytesEach = mode == "time" ? std::stoull(arguments.at(0)) : 0;
  // A thread can have a working directory of its own, in which one name is another file.
  const std::filesystem::path home = text("rank-{}", rank);
  if (std::filesystem::exists(home) && ::unshare(CLONE_FS) == 0) std::filesystem::current_path(home);
  Rank self(rank, ranks, variable("JOB_FOLDER"), std::max(kCheckBufferBytes, mostBytesEach * ranks));
  if (mode == "absent") waitInVain(self);
  const std::string report = mode == "check"       ? checkLibrary(self, arguments)
                             : mode == "shim"      ? checkShim(self)
                             : mode == "one-sided" ? checkOneSided(self)
                             : mode == "meet"      ? meetOnly(self, arguments)
                                                   : timeAlgorithms(self, mostBytesEach);
  self.leave();
  if (rank == 0 || mode == "meet") std::fputs(text("report: {}\n", report).c_str(), stdout);
} catch (const std::exception& error) {
  std::fprintf(stderr, "JobError: rank %d: %s\n", rank, error.what());
  std::fflush(stdout);
  std::_Exit(1);
}

void run(const std::string& mode, const std::vector<std::string>& arguments) {
  if (mode == "shim") load(arguments.at(0));
  if (variable("JOB_FAKE").empty()) {
    for (const char* file : {"libcuda.so.1", "libnccl.so.2"}) load(file);
    return runRank(std::stoi(variable("OMPI_COMM_WORLD_RANK")), std::stoi(variable("OMPI_COMM_WORLD_SIZE")), mode,
                   arguments);
  }
  load(variable("JOB_FAKE"));
  if (!variable("JOB_PLUGIN").empty()) load(variable("JOB_PLUGIN"));
  std::vector<std::jthread> threads(std::stoi(variable("JOB_THREADS")));
  for (size_t rank = 0; rank < threads.size(); ++rank)
    threads[rank] = std::jthread(runRank, rank, threads.size(), mode, arguments);
}

}  // namespace
}  // namespace braid::job

int main(int argc, char** argv) try {
  braid::job::require(argc >= 2, "give check, shim, meet, one-sided, absent or time");
  braid::job::run(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "JobError: %s\n", error.what());
  return 1;
}
