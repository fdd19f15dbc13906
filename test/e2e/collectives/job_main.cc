// collective-job MODE [ARGUMENT...]: uses libbraid.so as a program would, on real CUDA and NCCL or on their stand-in.
//
//   check [COLLECTIVE:RANKS:PATH...]   every schedule against NCCL and the host, and these files too
//   shim                               ncclAlltoAll as a program that knows nothing of Braid calls it
//   random FIRST COUNT [api]           so many random programs, by NCCL's calls alone or with the C API's
//   fail HOW [api]                     a call whose last rank is late, or that ends by death, abort, revoke or shrink
//   several WHAT                       two communicators that are made together, are aborted together, or fail apart
//   meet [PATH...]                     one all-to-all, after rank i has loaded the ith file
//   one-sided                          windows, signals, calls back to back and an abort, with the offload engine
//   absent                             a wait for a signal that never comes
//   scratch, one-thread                on the stand-in: ever larger calls and a full GPU; one thread with three GPUs
//   lost-child CALL HOW                on the stand-in: a split or shrink that loses its peer, ended by abort or revoke
//   time BYTES                         every algorithm and the selector, up to so many bytes for each peer
//
// It is one rank under mpirun. With JOB_FAKE naming a fake NCCL, it is JOB_THREADS ranks. They meet in JOB_FOLDER.
// JOB_LIBRARIES are then loaded too, such as the net plugin, and JOB_ROUTING does what preloading the shim would.
#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>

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
  JobRank self(rank, ranks, variable("JOB_FOLDER"), std::max(kCheckBufferBytes, mostBytesEach * ranks));
  const bool usesApi = !arguments.empty() && arguments.back() == "api";
  const std::map<std::string_view, std::function<std::string()>> modes{
      {"check", [&] { return checkLibrary(self, arguments); }},
      {"shim", [&] { return checkShim(self); }},
      {"random",
       [&] { return runRandomPrograms(self, std::stoull(arguments.at(0)), std::stoull(arguments.at(1)), usesApi); }},
      {"fail", [&] { return checkFailure(self, arguments.at(0), usesApi); }},
      {"several", [&] { return checkSeveral(self, arguments.at(0)); }},
      {"lost-child", [&] { return checkLostChild(self, arguments.at(0) == "split", arguments.at(1) == "abort"); }},
      {"meet", [&] { return meetOnly(self, arguments); }},
      {"one-sided", [&] { return checkOneSided(self); }},
      {"absent", [&] { return waitInVain(self); }},
      {"scratch", [&] { return checkScratch(self); }},
      {"one-thread", [&] { return checkOneThread(self); }},
      {"time", [&] { return timeAlgorithms(self, mostBytesEach); }}};
  require(modes.contains(mode), "there is no mode " + mode);
  const std::string report = modes.at(mode)();
  self.leave();
  if (rank == 0 || mode == "meet") std::fputs(text("report: {}\n", report).c_str(), stdout);
} catch (const std::exception& error) {
  std::fprintf(stderr, "JobError: rank %d: %s\n", rank, error.what());
  std::fflush(stdout);
  std::_Exit(1);
}

void run(const std::string& mode, const std::vector<std::string>& arguments) {
  if (!isFake()) {
    for (const char* file : {"libcuda.so.1", "libnccl.so.2"}) load(file);
    return runRank(std::stoi(variable("OMPI_COMM_WORLD_RANK")), std::stoi(variable("OMPI_COMM_WORLD_SIZE")), mode,
                   arguments);
  }
  load(variable("JOB_FAKE"));
  const std::string others = variable("JOB_LIBRARIES");
  for (const std::string_view file : split(others, ":")) load(std::string(file));
  if (!variable("JOB_ROUTING").empty()) succeed(braidSetRouting(1));
  std::vector<std::jthread> threads(std::stoi(variable("JOB_THREADS")));
  for (size_t rank = 0; rank < threads.size(); ++rank)
    threads[rank] = std::jthread(runRank, rank, threads.size(), mode, arguments);
}

}  // namespace
}  // namespace braid::job

int main(int argc, char** argv) try {
  braid::job::require(argc >= 2, "give a mode");
  braid::job::run(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "JobError: %s\n", error.what());
  return 1;
}
