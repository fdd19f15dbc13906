#include "cli/measure/collectives.h"

#include "cli/shared/installation.h"

namespace braid::measure {

SharedLibrary CollectiveLibrary::load() {
  return {std::filesystem::path(pluginToLoad()).replace_filename(kLibraryFile), "install Braid again"};
}

CollectiveLibrary::CollectiveLibrary(const Nccl& nccl, const RankGpu& gpu) : library_(load()), gpu_(gpu) {
  check(library_.find<decltype(braidCommCreate)>("braidCommCreate")(&comm_, nccl.comm()));
  // An empty call starts the offload engine. One that cannot start is not measured, on any rank.
  braidSchedule_t offload = nullptr;
  if (find_(&offload, "offload", comm_) == braidSuccess) {
    run_(offload, nullptr, nullptr, 0, kFloat, comm_, reinterpret_cast<CUstream_st*>(gpu_.stream()));
  }
}

void CollectiveLibrary::close() const { check(library_.find<decltype(braidCommDestroy)>("braidCommDestroy")(comm_)); }

std::vector<std::string> CollectiveLibrary::librarySchedules() const {
  const auto nameAt = library_.find<decltype(braidScheduleName)>("braidScheduleName");
  std::vector<std::string> names;
  while (const char* const name = nameAt(names.size(), comm_)) names.emplace_back(name);
  return names;
}

void CollectiveLibrary::enqueue(const std::string& schedule, size_t floatsEach) const {
  braidSchedule_t found = nullptr;
  check(find_(&found, schedule.c_str(), comm_));
  check(run_(found, gpu_.input(), gpu_.output(), floatsEach, kFloat, comm_,
             reinterpret_cast<CUstream_st*>(gpu_.stream())));
}

void CollectiveLibrary::check(braidResult_t result) const {
  if (result == braidSuccess) return;
  throw Error(Fault::kSystem, "{}", library_.find<decltype(braidGetLastError)>("braidGetLastError")());
}

}  // namespace braid::measure
