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

Algorithm Registry::prepare(const Schedule& schedule, std::string_view file) const {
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

const Algorithm& Registry::add(Algorithm algorithm) {
  for (const Algorithm& known : algorithms_) {
    if (known.digest == algorithm.digest) return known;
  }
  const std::string name = algorithm.name;
  for (int number = 2; isReserved(algorithm.name) || findKnown(algorithm.name) != nullptr; ++number) {
    algorithm.name = text("{}#{}", name, number);
  }
  return algorithms_.emplace_back(std::move(algorithm));
}

void Registry::repartition(Partitions partitions) {
  partitions_ = std::move(partitions);
  for (Algorithm& algorithm : algorithms_) {
    if (const auto builtin = Builtin::named(algorithm.name)) algorithm.routine = builtin->routine(partitions_, rank_);
  }
}

bool Registry::holds(const Algorithm* algorithm) const {
  return std::ranges::any_of(algorithms_, [&](const Algorithm& own) { return &own == algorithm; });
}

const Algorithm* Registry::find(std::string_view name) {
  if (lowercase(name) == kOffloadName) {
    if (!offloads_) return nullptr;
    if (const Algorithm* known = findKnown(kOffloadName)) return known;
    Algorithm& offload = algorithms_.emplace_back(
        Algorithm{std::string(kOffloadName), {{Collective::kAllToAll, partitions_.ranks()}, rank_}});
    offload.routine.straight = true;  // with no stages: the engine takes all of an all-to-all's messages at once
    return &offload;
  }
  const std::optional<Builtin> builtin = Builtin::named(name);
  if (!builtin) return findKnown(name);
  if (const Algorithm* known = findKnown(builtin->name())) return known;
  return &algorithms_.emplace_back(Algorithm{builtin->name(), builtin->routine(partitions_, rank_)});
}

const Algorithm* Registry::findKnown(std::string_view name) const {
  const auto found = std::ranges::find(algorithms_, name, &Algorithm::name);
  return found == algorithms_.end() ? nullptr : &*found;
}

std::vector<const Algorithm*> Registry::loadedAllToAlls() const {
  std::vector<const Algorithm*> found;
  for (const Algorithm& algorithm : algorithms_) {
    if (algorithm.digest && algorithm.routine.collective == Collective::kAllToAll) found.push_back(&algorithm);
  }
  return found;
}

std::vector<const Algorithm*> Registry::contenders() {
  std::vector<const Algorithm*> found = loadedAllToAlls();
  for (const Builtin& builtin : Builtin::contenders(partitions_)) found.push_back(find(builtin.name()));
  if (offloads_) found.push_back(find(kOffloadName));
  return found;
}

}  // namespace braid::collective
