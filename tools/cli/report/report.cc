#include "cli/report/report.h"

#include <cstdio>
#include <map>
#include <set>

#include "cli/report/verdict.h"
#include "cli/shared/files.h"
#include "cli/shared/nccl_conf.h"
#include "cli/shared/text.h"
#include "cli/top/waits.h"
#include "common/text_file.h"
#include "net/telemetry/incident_layout.h"

namespace braid::report {
namespace {

constexpr size_t kMostBytesInAll = size_t{512} << 20;

std::vector<std::string> defaultPaths() {
  const Environment environment = asNcclSees(Environment::ofProcess());
  const std::string folder = telemetry::incidentFolder(environment.get("BRAID_INCIDENT_DIR"), environment);
  if (folder.empty())
    throw Error(Fault::kUsage, "BRAID_INCIDENT_DIR is off, or there is no HOME; name the job's folder");
  return {folder};
}

std::vector<Record> readRecords(const std::vector<std::string>& paths) {
  std::vector<Record> records;
  size_t bytes = 0;
  for (const std::string& path : paths) {
    try {
      const std::string content = decodeText(readSmallFile(path, "check the path"), path);
      bytes += content.size();
      size_t damaged = 0;
      records.push_back(parseRecord(content, damaged));
      if (damaged != 0) printError(text("braid: {} has {}, left out", path, counted(damaged, "damaged line")));
    } catch (const Error& error) {
      printError(text("braid: {} is left out: {}", path, error.what()));
    }
    if (bytes > kMostBytesInAll)
      throw Error(Fault::kUsage, "the records are over {} MiB; name fewer", kMostBytesInAll >> 20);
  }
  if (records.empty() && !paths.empty()) throw Error(Fault::kUsage, "no record could be read");
  return records;
}

struct Describe {
  std::string operator()(const Incident& incident) const { return incident.message; }
  std::string operator()(const Failure& failure) const { return failure.message; }
  std::string operator()(const Stalls& stalls) const {
    if (stalls.empty()) return "waits no longer";
    std::vector<std::string> waits;
    for (const Stall& stall : stalls)
      waits.push_back(text("{} ({})", top::nameOf(stall.peer), top::wordFor(stall.what)));
    return text("has waited {} for {}", shortTime(stalls.front().seconds), someOf(waits));
  }
};

// The start of it tells more than the end, and the end more than the middle.
std::string formatTimeline(const Job& job, size_t mostLines) {
  std::multimap<double, std::pair<const Record*, const Event*>> events;
  for (const Record& record : job) {
    for (const Event& event : record.events) events.emplace(event.time, std::pair(&record, &event));
  }
  const size_t skipped = events.size() - std::min(events.size(), mostLines);
  const size_t skipFrom = mostLines - mostLines / 4;
  std::string timeline;
  for (size_t index = 0; const auto& [time, entry] : events) {
    const auto [record, event] = entry;
    if (index == skipFrom && skipped != 0) timeline += text("... {} more; --lines shows them\n", skipped);
    if (index < skipFrom || index >= skipFrom + skipped) {
      const std::string line = text("{}: {}", top::nameOf(record->who), std::visit(Describe(), event->what));
      timeline += text("{}  {}\n", dateAndTime(time), printable(line));
    }
    ++index;
  }
  return timeline;
}

std::string formatJob(const Job& job, const ReportOptions& options) {
  std::string report;
  for (const std::string& line : judge(job)) report += printable(line) + '\n';
  if (report.empty()) report = "No fault is on record, and no wait that did not end.\n";
  std::set<std::string> hosts;
  for (const Record& record : job) hosts.insert(record.who.host);
  const Record& first = job.front();
  report += text(
      "\nThe job{} started at {}. This is from {} on {}; the others had nothing to record, or their files "
      "are elsewhere.\n\n",
      first.job.empty() ? "" : text(", which its launcher calls '{}',", printable(first.job)),
      dateAndTime(first.started), counted(job.size(), "process", "processes"),
      printable(someOf({hosts.begin(), hosts.end()})));
  return report + formatTimeline(job, options.lines);
}

}  // namespace

bool run(const ReportOptions& options) {
  const std::vector<std::string> paths = options.paths.empty() ? defaultPaths() : options.paths;
  // A job that has had no incident has not even made the folder.
  const bool isAbsent = options.paths.empty() && !std::filesystem::exists(paths.front());
  const auto files = isAbsent ? std::vector<std::string>() : listFiles(paths, telemetry::kIncidentSuffix);
  std::vector<Record> records = readRecords(files);
  const bool allRead = records.size() == files.size();
  const std::vector<Job> jobs = sortIntoJobs(std::move(records));
  const auto chosen = static_cast<size_t>(options.earlier);
  if (chosen != 0 && chosen >= jobs.size())
    throw Error(Fault::kUsage, "the records are of {}; lower --earlier", counted(jobs.size(), "job"));

  std::string report = jobs.empty() ? text("No incident is on record in {}.\n", printable(joined(paths, ", ")))
                                    : formatJob(jobs[chosen], options);
  if (jobs.size() > chosen + 1) {
    report += text("\nThere are records of {}: --earlier {} shows the next.\n",
                   counted(jobs.size() - chosen - 1, "earlier job"), chosen + 1);
  }
  std::fputs(report.c_str(), stdout);
  return allRead;
}

}  // namespace braid::report
