#include "cli/top/top.h"

#include <cerrno>
#include <cstdio>
#include <thread>

#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "cli/top/frame.h"
#include "cli/top/metrics.h"
#include "cli/top/sampler.h"
#include "cli/top/snapshot_json.h"
#include "cli/top/terminal.h"
#include "common/environment.h"
#include "common/error.h"

namespace braid::top {
namespace {

constexpr size_t kPipeWidth = 1000;                                // so that an alert stays one line
constexpr auto kFirstFrameAfter = std::chrono::milliseconds(300);  // a few publications

void print(const Snapshot& snapshot, const TopOptions& options) {
  const std::vector<RootCause> roots = findRoots(snapshot, options.stall);
  const size_t width = terminalSize().value_or(TerminalSize{kPipeWidth}).columns;
  std::string frame =
      options.json ? formatJson(snapshot, roots) : plainFrame({snapshot, roots, options.stall}, width, options.rows);
  if (!options.json && !options.once && options.snapshotFiles.empty()) frame += '\n';
  if (std::fputs(frame.c_str(), stdout) < 0 || std::fflush(stdout) != 0) throwErrno("write to standard output");
}

Snapshot joinFiles(const std::vector<std::string>& paths) {
  std::vector<Snapshot> all;
  for (const std::string& path : paths) {
    try {
      const std::string content = readWholeFile(path, kMostSnapshotsBytes);
      for (Snapshot& snapshot : readSnapshots(std::as_bytes(std::span(content)))) all.push_back(std::move(snapshot));
    } catch (const Error& error) {
      throw error.within(path == "-" ? "standard input" : path);
    }
  }
  return join(std::move(all));
}

void move(View& view, TerminalEvent event, size_t pageRows) {
  if (event == TerminalEvent::kNextView) view = {(view.page + 1) % View::kPages};
  if (event == TerminalEvent::kUp || event == TerminalEvent::kPageUp) {
    view.firstRow -= std::min(view.firstRow, event == TerminalEvent::kUp ? 1 : pageRows);
  }
  if (event == TerminalEvent::kDown || event == TerminalEvent::kPageDown)
    view.firstRow += event == TerminalEvent::kDown ? 1 : pageRows;
}

void showLive(Sampler& sampler, const TopOptions& options) {
  const Screen screen;
  TerminalEvents events(&screen);
  View view;
  Snapshot snapshot = sampler.take();
  std::vector<RootCause> roots = findRoots(snapshot, options.stall);
  for (Time next = SteadyClock().now() + kFirstFrameAfter;;) {
    const TerminalSize size = terminalSize().value_or(TerminalSize{80, 24});
    screen.draw(screenFrame({snapshot, roots, options.stall}, view, size.columns, size.rows));
    const TerminalEvent event = events.waitUntil(next);
    if (event == TerminalEvent::kQuit) return;
    move(view, event, std::max<size_t>(size.rows, 4) - 3);
    if (SteadyClock().now() < next) continue;
    snapshot = sampler.take();
    roots = findRoots(snapshot, options.stall);
    next = SteadyClock().now() + fromSeconds(options.interval);
  }
}

void printFrames(Sampler& sampler, const TopOptions& options) {
  sampler.take();  // rates need a sample before
  do {
    std::this_thread::sleep_for(fromSeconds(options.interval));
    print(sampler.take(), options);
  } while (!options.once);
}

void exportMetrics(Sampler& sampler, const TopOptions& options) {
  TerminalEvents events(nullptr);  // so that no signal leaves a draft behind
  const auto write = [&] { replaceFile(options.metricsFile, formatMetrics(sampler.take())); };
  write();
  while (!options.once &&
         events.waitUntil(SteadyClock().now() + fromSeconds(options.interval)) != TerminalEvent::kQuit) {
    try {
      write();
    } catch (const Error& error) {
      printError(text("braid: {}", error.what()));  // a disk that is full for a while must not end it
    }
  }
}

}  // namespace

void run(const TopOptions& options) {
  if (!options.snapshotFiles.empty()) return print(joinFiles(options.snapshotFiles), options);
  const Environment environment = Environment::ofProcess();
  Sampler sampler(options.pids, std::string(environment.get("BRAID_SYSFS_ROOT")));
  if (!options.metricsFile.empty()) return exportMetrics(sampler, options);
  const bool live = !options.once && !options.json && terminalSize() && environment.get("TERM") != "dumb";
  live ? showLive(sampler, options) : printFrames(sampler, options);
}

}  // namespace braid::top
