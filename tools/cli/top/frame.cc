#include "cli/top/frame.h"

#include <ctime>
#include <utility>

#include "cli/shared/text.h"
#include "cli/top/sections.h"

namespace braid::top {
namespace {

std::string titleOf(const Snapshot& snapshot) {
  const auto seconds = static_cast<std::time_t>(std::min(snapshot.time, 1e11));
  std::tm local{};
  ::localtime_r(&seconds, &local);
  Traffic traffic;
  for (const ProcessSnapshot& process : snapshot.processes) traffic += process.traffic;
  return text("braid top  {:02}:{:02}:{:02}  {}  {}  send {}b/s  receive {}b/s", local.tm_hour, local.tm_min,
              local.tm_sec,
              snapshot.hosts.size() == 1 ? snapshot.hosts.front() : counted(snapshot.hosts.size(), "host"),
              counted(snapshot.processes.size(), "process", "processes"), shortNumber(8 * traffic.sendRate),
              shortNumber(8 * traffic.receiveRate));
}

std::vector<TextLine> alertLines(const FrameContent& content, size_t width) {
  std::vector<TextLine> lines;
  for (const Alert& alert : alertsOf(content.snapshot, content.roots)) {
    for (TextLine& line : wrappedLines(alert.words, alert.tone, width)) lines.push_back(std::move(line));
  }
  return lines;
}

// The heading, and `count` rows.
void addTable(std::vector<TextLine>& lines, const Section& section, size_t first, size_t count, size_t width) {
  if (count == 0) return;
  TextTable table(section.columns);
  for (size_t row = first; row < first + count; ++row) section.addRow(row, table);
  for (TextLine& line : table.lines(width)) lines.push_back(std::move(line));
}

// One row for each table in turn, while there is room. A table's first row brings its heading.
std::vector<size_t> shareOut(const std::vector<Section>& sections, size_t room) {
  std::vector<size_t> counts(sections.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (size_t i = 0; i < sections.size(); ++i) {
      const size_t cost = counts[i] == 0 ? 2 : 1;
      if (counts[i] == sections[i].rows || cost > room) continue;
      ++counts[i];
      room -= cost;
      grew = true;
    }
  }
  return counts;
}

// These add up to `room` lines, and say what they left out.
std::string addEverything(std::vector<TextLine>& lines, const std::vector<TextLine>& alerts,
                          const std::vector<Section>& sections, size_t width, size_t room) {
  std::string hidden;
  const size_t alertCount = std::min(alerts.size(), std::max(room / 3, std::min<size_t>(room, 3)));
  lines.insert(lines.end(), alerts.begin(), alerts.begin() + alertCount);
  if (alertCount < alerts.size()) hidden = "alerts";
  const std::vector<size_t> counts = shareOut(sections, room - alertCount);
  for (size_t i = 0; i < sections.size(); ++i) {
    addTable(lines, sections[i], 0, counts[i], width);
    if (const size_t more = sections[i].rows - counts[i]) appendItem(hidden, text("{} {}", more, sections[i].subject));
  }
  return hidden.empty() ? "" : "more: " + hidden;
}

std::string addPage(std::vector<TextLine>& lines, const std::vector<TextLine>& alerts,
                    const std::vector<Section>& sections, View& view, size_t width, size_t room) {
  const Section* const section = view.page == 1 ? nullptr : &sections[view.page - 2];
  const size_t rows = section ? section->rows : alerts.size();
  const size_t count = std::min(rows, section && room > 0 ? room - 1 : room);
  view.firstRow = std::min(view.firstRow, rows - count);
  if (section) {
    addTable(lines, *section, view.firstRow, count, width);
  } else {
    lines.insert(lines.end(), alerts.begin() + view.firstRow, alerts.begin() + view.firstRow + count);
  }
  const std::string_view subject = section ? section->subject : "alerts";
  if (count == 0) return text("no {}", subject);
  return text("arrows: scroll  {} {}-{} of {}", subject, view.firstRow + 1, view.firstRow + count, rows);
}

}  // namespace

std::vector<TextLine> screenFrame(const FrameContent& content, View& view, size_t width, size_t height) {
  std::vector<TextLine> lines{clippedLine(titleOf(content.snapshot), Tone::kPlain, width)};
  if (height < 2) return lines;
  const std::vector<TextLine> alerts = alertLines(content, width);
  const std::vector<Section> sections = sectionsOf(content.snapshot, content.stall);
  const std::string status = view.page == 0 ? addEverything(lines, alerts, sections, width, height - 2)
                                            : addPage(lines, alerts, sections, view, width, height - 2);
  lines.resize(height - 1);
  lines.push_back(clippedLine("q: quit  Tab: next page  " + status, Tone::kPlain, width));
  for (TextLine& line : lines) {
    if (line.tone == Tone::kHeading) line.text.resize(width, ' ');
  }
  return lines;
}

std::string plainFrame(const FrameContent& content, size_t width, size_t mostRows) {
  std::vector<TextLine> lines = alertLines(content, width);
  lines.insert(lines.begin(), clippedLine(titleOf(content.snapshot), Tone::kPlain, width));
  for (const Section& section : sectionsOf(content.snapshot, content.stall)) {
    if (section.rows != 0) lines.emplace_back();
    addTable(lines, section, 0, std::min(section.rows, mostRows), width);
    if (section.rows > mostRows) lines.push_back({text("({} more; --rows shows them)", section.rows - mostRows)});
  }
  std::string frame;
  for (const TextLine& line : lines) frame += line.text + '\n';
  return frame;
}

}  // namespace braid::top
