#include "cli/bench/rank_group.h"

#include "cli/bench/messages.h"

namespace braid::bench {
namespace {

const driver::NetClient& requireNewest(const driver::NetClient& plugin) {
  if (plugin.version() == driver::kNewestVersion) return plugin;
  throw Error(Fault::kUsage, "this --engine needs ncclNet v12, not v{}; check --plugin and --net-version",
              plugin.version());
}

}  // namespace

RankGroup::RankGroup(const driver::NetClient& plugin, int rank) : rank_(rank), network_(requireNewest(plugin), rank) {}

std::chrono::nanoseconds RankGroup::connect(CoordinatorClient& coordinator, int ranks) {
  coordinator.announce("listening");
  std::vector<rma::GroupHandle> handles(ranks);
  const Handles own(handles.size(), {reinterpret_cast<const char*>(group_->handle().data()), group_->handle().size()});
  const auto theirs = decode<Handles>(coordinator.step(encode(own)));
  for (size_t peer = 0; peer < handles.size(); ++peer) {
    theirs.at(peer).copy(reinterpret_cast<char*>(handles[peer].data()), handles[peer].size());
  }

  const auto start = Clock::now();
  coordinator.announce("connecting");
  for (int last = -1, missing = 0; rma::check(group_->connect(handles, rank_, missing)), missing >= 0;
       coordinator.idle()) {
    coordinator.heartbeat(std::exchange(last, missing) != missing,
                          [&] { return text("connecting with rank {}", last); });
  }
  return Clock::now() - start;
}

}  // namespace braid::bench
