#include "cli/report/outages.h"

#include <limits>
#include <map>

namespace braid::report {
namespace {

// A pair of ports, or a port twice for its own link.
using Path = std::pair<Port, Port>;

// Each process has its own view of a path, so the one that saw most counts.
void merge(Outage& into, const Outage& view) {
  const bool isFirst = into.times == 0;
  into.lostLink |= view.lostLink;
  into.carriesBootstrap |= view.carriesBootstrap;
  into.times = std::max(into.times, view.times);
  into.firstAt = isFirst ? view.firstAt : std::min(into.firstAt, view.firstAt);
  into.lastAt = std::max(into.lastAt, view.lastAt);
  // A process that has fallen idle never learns of a return, so one witness is enough.
  into.backAt = std::max(into.backAt, view.backAt);
  if (into.backAt <= into.lastAt) into.backAt.reset();
}

std::map<Path, Outage> pathsSeenBy(const Record& record) {
  std::map<Path, Outage> paths;
  for (const Event& event : record.events) {
    const auto* const incident = std::get_if<Incident>(&event.what);
    if (incident == nullptr) continue;
    const bool isLink = incident->kind == Incident::kRailDown || incident->kind == Incident::kRailUp;
    if (!isLink && incident->kind != Incident::kRouteDown && incident->kind != Incident::kRouteUp) continue;
    const Port here{record.who.host, incident->place.rail};
    const Port there = isLink ? here : Port{incident->place.peerHost, incident->place.peerRail};
    const Path path = std::minmax(here, there);
    if (incident->kind == Incident::kRailDown || incident->kind == Incident::kRouteDown) {
      merge(paths[path], {.lostLink = isLink,
                          .carriesBootstrap = incident->place.carriesBootstrap,
                          .times = paths[path].times + 1,
                          .firstAt = event.time,
                          .lastAt = event.time});
    } else if (paths.contains(path)) {
      paths[path].backAt = event.time;
    }
  }
  return paths;
}

// Removes and returns the pairs that share the likeliest culprit: one that is `known` to be at fault, or else the one
// in most pairs. Where nothing tells a pair's two apart, it returns that pair and no culprit.
template <typename End, typename Value>
auto takeMostExplained(std::map<std::pair<End, End>, Value>& pairs, auto known) {
  std::map<End, std::pair<bool, int>> scores;
  for (const auto& [ends, value] : pairs) {
    for (const End& end : std::set{ends.first, ends.second}) scores[end] = {known(end), scores[end].second + 1};
  }
  const auto best = std::ranges::max_element(scores, {}, [](const auto& entry) { return entry.second; });
  const End suspect = best->first;
  const auto involves = [&](const auto& entry) {
    return entry.first.first == suspect || entry.first.second == suspect;
  };
  std::map<std::pair<End, End>, Value> explained;
  std::ranges::copy_if(pairs, std::inserter(explained, explained.end()), involves);
  std::erase_if(pairs, involves);
  const bool isClear = best->second.first || best->second.second > 1;
  return std::pair(isClear ? std::optional(suspect) : std::nullopt, explained);
}

}  // namespace

std::vector<Outage> findOutages(const Job& job) {
  std::map<Path, Outage> paths;
  for (const Record& record : job) {
    for (const auto& [path, view] : pathsSeenBy(record)) merge(paths[path], view);
  }
  std::vector<Outage> outages;
  while (!paths.empty()) {
    const auto [port, explained] = takeMostExplained(paths, [&](const Port& one) {
      return paths.contains({one, one});
    });
    const auto& [first, second] = explained.begin()->first;
    Outage& outage = outages.emplace_back(Outage{.ports = port ? std::vector{*port} : std::vector{first, second}});
    for (const auto& [path, view] : explained) merge(outage, view);
  }
  std::ranges::stable_sort(outages, {}, &Outage::firstAt);
  return outages;
}

const Event* lastStalls(const Record& record) {
  const auto last = std::find_if(record.events.rbegin(), record.events.rend(),
                                 [](const Event& event) { return std::holds_alternative<Stalls>(event.what); });
  return last == record.events.rend() || std::get<Stalls>(last->what).empty() ? nullptr : &*last;
}

bool CutOff::isDueTo(const Outage& outage) const {
  // A connection may have been idle for a while when its last route went.
  constexpr double kNoticedWithin = 600;
  return !outage.backAt && outage.lastAt >= since - kNoticedWithin &&
         std::ranges::count(outage.ports, host, &Port::host) != 0;
}

std::vector<CutOff> findCutOffs(const Job& job, const std::vector<Outage>& outages) {
  std::map<std::pair<std::string, std::string>, double> pairs;
  double first = std::numeric_limits<double>::max();
  for (const Record& record : job) {
    const auto add = [&](const ProcessId& peer, double since) {
      double& earliest = pairs.try_emplace(std::minmax(record.who.host, peer.host), since).first->second;
      earliest = std::min(earliest, since);
      first = std::min(first, since);
    };
    // A connection that has failed for want of a route is in no later list of stalls.
    std::map<std::string, double> routeless;
    const Event* const last = lastStalls(record);
    for (const Event& event : record.events) {
      if (const auto* failure = std::get_if<Failure>(&event.what); failure != nullptr && failure->cutOff)
        add(failure->peer, routeless.try_emplace(failure->peer.id, event.time).first->second);
      const auto* const stalls = std::get_if<Stalls>(&event.what);
      for (const Stall& stall : stalls != nullptr ? *stalls : Stalls()) {
        if (stall.what != telemetry::Wait::kRoute) continue;
        routeless[stall.peer.id] = event.time - stall.seconds;
        if (&event == last) add(stall.peer, event.time - stall.seconds);
      }
    }
  }
  const auto hasDeadPort = [&](const std::string& host) {
    const CutOff suspected{.host = host, .since = first};
    return std::ranges::any_of(
        outages, [&](const Outage& outage) { return outage.ports.size() == 1 && suspected.isDueTo(outage); });
  };
  std::vector<CutOff> cutOffs;
  while (!pairs.empty()) {
    const auto [host, explained] = takeMostExplained(pairs, hasDeadPort);
    const auto& [firstPair, firstSince] = *explained.begin();
    CutOff& cutOff = cutOffs.emplace_back(CutOff{.host = host.value_or(firstPair.first), .since = firstSince});
    for (const auto& [hosts, since] : explained) {
      cutOff.from.insert(hosts.first == cutOff.host ? hosts.second : hosts.first);
      cutOff.since = std::min(cutOff.since, since);
    }
  }
  return cutOffs;
}

}  // namespace braid::report
