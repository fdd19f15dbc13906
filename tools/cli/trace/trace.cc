#include "cli/trace/trace.h"

#include <cstdio>
#include <filesystem>
#include <set>

#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "cli/trace/summary.h"
#include "common/clock.h"
#include "common/error.h"

namespace braid::trace {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 4096;
constexpr size_t kMostMessages = size_t{16} << 20;  // of all files together, which is 2 GiB

std::vector<std::string> filesIn(const TraceOptions& options) {
  std::vector<std::string> files = listFiles(options.paths, telemetry::kTraceSuffix);
  if (files.empty()) {
    throw Error(Fault::kUsage, "no {} files are in {}; run the job with BRAID_TRACE_DIR set to that folder",
                telemetry::kTraceSuffix, joined(options.paths, ", "));
  }
  if (files.size() > kMostFiles) throw Error(Fault::kUsage, "there are over {} files; name fewer", kMostFiles);
  std::error_code missing;
  const auto isOutput = [&](const std::string& file) { return fs::equivalent(file, options.output, missing); };
  if (options.output.ends_with(telemetry::kTraceSuffix) || std::ranges::any_of(files, isOutput)) {
    throw Error(Fault::kUsage, "-o {} could replace a rank's trace; name a file that ends in .json", options.output);
  }
  return files;
}

LoadedTrace load(const std::string& path, size_t mostMessages) {
  const auto checkStart = [](std::string_view start) {
    if (start.size() >= sizeof(telemetry::TraceHeader)) readTrace(std::as_bytes(std::span(start)));
  };
  const std::string content = readWholeFile(path, kMostTraceBytes, checkStart);
  return readTrace(std::as_bytes(std::span(content)), mostMessages);
}

// Of two copies of one process's file, the longer holds.
std::vector<LoadedTrace> withoutCopies(std::vector<LoadedTrace> files) {
  std::ranges::stable_sort(files, std::greater(), [](const LoadedTrace& file) { return file.messages.size(); });
  std::set<uint64_t> seen;
  std::erase_if(files, [&](const LoadedTrace& file) { return !seen.insert(file.header.self.process).second; });
  return files;
}

// Those that end last come first, since that is where a hang is.
MessageSelection select(const MergedTimeline& timeline, const TraceOptions& options) {
  std::vector<std::pair<int64_t, const MergedTimeline::TracedMessage*>> ends;
  for (const MergedTimeline::TracedMessage& message : timeline.messages()) {
    const Duration end(timeline.endOf(message));
    if (end < fromSeconds(options.from) || Duration(timeline.startOf(message)) > fromSeconds(options.to)) continue;
    ends.emplace_back(isUnfinished(*message.record) ? INT64_MAX : end.count(), &message);
  }
  std::ranges::sort(ends, std::greater());
  MessageSelection selection;
  selection.reserve(ends.size());
  for (const auto& [end, message] : ends) selection.push_back(message);
  return selection;
}

std::string stretchOf(const MergedTimeline& timeline, const MessageSelection& selection) {
  if (selection.empty()) return "no messages";
  int64_t from = INT64_MAX;
  int64_t to = 0;
  for (const MergedTimeline::TracedMessage* message : selection) {
    from = std::min(from, timeline.startOf(*message));
    to = std::max(to, timeline.endOf(*message));
  }
  return text("{} sends and receives from {:.3f} s to {:.3f} s", selection.size(), toSeconds(Duration(from)),
              toSeconds(Duration(to)));
}

}  // namespace

bool run(const TraceOptions& options) {
  const std::vector<std::string> paths = filesIn(options);
  std::vector<LoadedTrace> files;
  for (const std::string& path : paths) {
    try {
      files.push_back(load(path, kMostMessages / paths.size()));
    } catch (const Error& error) {
      printError(text("braid: {} is left out: {}", path, error.what()));
    }
  }
  if (files.empty()) throw Error(Fault::kUsage, "no trace could be read");
  const bool allRead = files.size() == paths.size();

  const MergedTimeline timeline(withoutCopies(std::move(files)));
  const MessageSelection selection = select(timeline, options);
  const MessageSelection written(selection.begin(),
                                 selection.begin() + std::min<size_t>(selection.size(), options.most));
  replaceFile(options.output, formatPerfetto(timeline, written));

  std::string report =
      text("{}, {}\n", counted(timeline.files().size(), "process", "processes"), stretchOf(timeline, selection));
  report += formatSummary(timeline, selection);
  report += text("\nWrote {}, which ui.perfetto.dev opens.\n", printable(options.output));
  if (written.size() < selection.size()) {
    report += text("It has only the last {}; --from, --to and --most choose others.\n", stretchOf(timeline, written));
  }
  std::fputs(report.c_str(), stdout);
  return allRead;
}

}  // namespace braid::trace
