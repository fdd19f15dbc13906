#include "cli/report/records.h"

#include <map>
#include <nlohmann/json.hpp>

#include "common/error.h"
#include "net/telemetry/incident_layout.h"

namespace braid::report {
namespace {

using Json = nlohmann::json;

// Past this, a calendar has no words for it.
constexpr double kLatestTime = 1e11;

double secondsIn(const Json& object, const char* key) {
  const double seconds = object.at(key);
  if (seconds < 0 || seconds > kLatestTime) throw std::out_of_range(key);
  return seconds;
}

ProcessId whoIn(const Json& object) {
  const Json& rank = object.at("rank");
  return {object.at("id"), object.at("host"), object.at("pid"),
          rank.is_null() ? std::nullopt : std::optional(rank.get<int32_t>())};
}

template <typename Enum>
std::optional<Enum> named(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

// A later release may add kinds of events and of waits, which are passed over.
std::optional<Event> eventIn(const Json& line) {
  const double time = secondsIn(line, "time");
  const std::string name = line.at("event");
  if (const auto kind = named<Incident::Kind>(Incident::kNames, name)) {
    const IncidentPlace place{line.at("rail"), line.at("peer_host"), line.at("peer_rail"), line.at("bootstrap")};
    return Event{time, Incident{*kind, place, line.at("message")}};
  }
  if (name == "failure")
    return Event{time, Failure{whoIn(line), line.at("left"), line.at("cut_off"), line.at("message")}};
  if (name != "waits") return std::nullopt;
  Stalls stalls;
  for (const Json& wait : line.at("waits")) {
    if (const auto what = named<telemetry::Wait>(telemetry::kWaitNames, wait.at("for")))
      stalls.push_back({whoIn(wait), *what, std::min(secondsIn(wait, "seconds"), time)});
  }
  return Event{time, std::move(stalls)};
}

Record headerIn(std::string_view line) {
  try {
    const Json header = Json::parse(line);
    if (header.at("format") != telemetry::kIncidentFormat) throw std::out_of_range("format");
    if (const int version = header.at("version"); version != telemetry::kIncidentVersion) {
      throw Error(Fault::kUsage, "it has format version {}, and this braid reads {}; use the release that wrote it",
                  version, telemetry::kIncidentVersion);
    }
    return {whoIn(header), header.at("job"), secondsIn(header, "started")};
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw Error(Fault::kUsage, "it is no record of incidents; name the job's {} files, or their folder",
                telemetry::kIncidentSuffix);
  }
}

double endOf(const Record& record) { return record.events.back().time; }

// Files of one process that overlap in time are copies, and the longer holds.
std::vector<Record> joinFiles(std::vector<Record> files) {
  std::erase_if(files, [](const Record& file) { return file.events.empty(); });
  std::ranges::sort(files, {}, [](const Record& file) { return std::pair(file.events.front().time, -endOf(file)); });
  std::map<std::string, size_t> places;
  std::vector<Record> processes;
  for (Record& file : files) {
    const auto [place, isNew] = places.try_emplace(file.who.id, processes.size());
    if (isNew) {
      processes.push_back(std::move(file));
    } else if (Record& known = processes[place->second]; endOf(file) > endOf(known)) {
      std::ranges::move(file.events, std::back_inserter(known.events));
    }
  }
  return processes;
}

}  // namespace

Record parseRecord(std::string_view content, size_t& damagedLines) {
  const std::vector<std::string_view> lines = split(content, "\n");
  Record record = headerIn(lines.empty() ? "" : lines.front());
  for (size_t line = 1; line < lines.size(); ++line) {
    try {
      if (std::optional<Event> event = eventIn(Json::parse(lines[line]))) record.events.push_back(std::move(*event));
    } catch (const std::exception&) {
      ++damagedLines;
    }
  }
  return record;
}

std::vector<Job> sortIntoJobs(std::vector<Record> files) {
  std::vector<Record> processes = joinFiles(std::move(files));
  std::ranges::sort(processes, {}, [](const Record& one) { return std::tie(one.job, one.started); });
  std::vector<std::pair<double, Job>> byEnd;
  for (Record& process : processes) {
    if (byEnd.empty() || byEnd.back().second.front().job != process.job || process.started > byEnd.back().first)
      byEnd.emplace_back();
    byEnd.back().first = std::max(byEnd.back().first, endOf(process));
    byEnd.back().second.push_back(std::move(process));
  }
  std::ranges::stable_sort(byEnd, std::greater(), &std::pair<double, Job>::first);
  std::vector<Job> jobs;
  jobs.reserve(byEnd.size());
  for (auto& [end, job] : byEnd) jobs.push_back(std::move(job));
  return jobs;
}

}  // namespace braid::report
