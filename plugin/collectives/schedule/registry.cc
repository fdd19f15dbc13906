#include "collectives/schedule/registry.h"

#include <algorithm>

#include "collectives/schedule/checker.h"

namespace braid::collective {
namespace {

bool isReserved(std::string_view name) {
  return lowercase(name) == "nccl" || lowercase(name) == "auto" || lowercase(name) == kOffloadName ||
         Builtin::named(name);
}

}  // namespace

std::string plainNameOf(const Schedule& schedule) {
  constexpr size_t kLongest = 80;
  std::string name = schedule.name.substr(0, kLongest);
  for (char& letter : name) {
    const bool alphabetic = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (!alphabetic && (letter < '0' || letter > '9') && letter != '-' && letter != '.') letter = '_';
  }
  return name.empty() ? "schedule" : name;
}

CollectiveAlgorithm AlgorithmRegistry::prepare(const Schedule& schedule, std::string_view file) const {
  try {
    if (schedule.collective == Collective::kTraffic) {
      throw Error(Fault::kUsage, "it has fixed sizes and names no chunks; only braid bench --schedule can replay it");
    }
    if (schedule.ranks != partitions_.ranks()) {
      throw Error(Fault::kUsage, "it is for {} ranks; give one for {}", schedule.ranks, partitions_.ranks());
    }
    return {plainNameOf(schedule), std::move(lower(schedule, check(schedule))[rank_]), schedule.digest(),
            schedule.sizes};
  } catch (const Error& error) {
    throw error.within(printable(file));
  }
}

const CollectiveAlgorithm& AlgorithmRegistry::add(CollectiveAlgorithm algorithm) {
  for (const CollectiveAlgorithm& known : algorithms_) {
    if (known.digest == algorithm.digest) return known;
  }
  const std::string name = algorithm.name;
  for (int number = 2; isReserved(algorithm.name) || findKnown(algorithm.name) != nullptr; ++number) {
    algorithm.name = text("{}#{}", name, number);
  }
  return algorithms_.emplace_back(std::move(algorithm));
}

void AlgorithmRegistry::repartition(Partitions partitions) {
  partitions_ = std::move(partitions);
  for (CollectiveAlgorithm& algorithm : algorithms_) {
    if (const auto builtin = Builtin::named(algorithm.name)) algorithm.plan = builtin->plan(partitions_, rank_);
  }
}

bool AlgorithmRegistry::holds(const CollectiveAlgorithm* algorithm) const {
  return std::ranges::any_of(algorithms_, [&](const CollectiveAlgorithm& own) { return &own == algorithm; });
}

const CollectiveAlgorithm* AlgorithmRegistry::find(std::string_view name) {
  if (lowercase(name) == kOffloadName) {
    if (!offloads_) return nullptr;
    if (const CollectiveAlgorithm* known = findKnown(kOffloadName)) return known;
    CollectiveAlgorithm& offload = algorithms_.emplace_back(
        CollectiveAlgorithm{std::string(kOffloadName), {{Collective::kAllToAll, partitions_.ranks()}, rank_}});
    offload.plan.straight = true;  // with no stages: the engine takes all of an all-to-all's messages at once
    return &offload;
  }
  const std::optional<Builtin> builtin = Builtin::named(name);
  if (!builtin) return findKnown(name);
  if (const CollectiveAlgorithm* known = findKnown(builtin->name())) return known;
  return &algorithms_.emplace_back(CollectiveAlgorithm{builtin->name(), builtin->plan(partitions_, rank_)});
}

const CollectiveAlgorithm* AlgorithmRegistry::findKnown(std::string_view name) const {
  const auto found = std::ranges::find(algorithms_, name, &CollectiveAlgorithm::name);
  return found == algorithms_.end() ? nullptr : &*found;
}

std::vector<const CollectiveAlgorithm*> AlgorithmRegistry::loadedAllToAlls() const {
  std::vector<const CollectiveAlgorithm*> found;
  for (const CollectiveAlgorithm& algorithm : algorithms_) {
    if (algorithm.digest && algorithm.plan.collective == Collective::kAllToAll) found.push_back(&algorithm);
  }
  return found;
}

std::vector<const CollectiveAlgorithm*> AlgorithmRegistry::contenders() {
  std::vector<const CollectiveAlgorithm*> found = loadedAllToAlls();
  for (const Builtin& builtin : Builtin::contenders(partitions_)) found.push_back(find(builtin.name()));
  if (offloads_) found.push_back(find(kOffloadName));
  return found;
}

}  // namespace braid::collective
