#include "cli/top/table.h"

#include <algorithm>
#include <numeric>

#include "cli/shared/text.h"

namespace braid::top {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kShortestName = 10;
constexpr size_t kRemarkRoom = 24;  // what a remark keeps before other columns go

// Hosts and addresses differ at their ends.
std::string shortened(std::string name, size_t width) {
  if (name.size() > width) name.replace((width - 1) / 2, name.size() - width + 1, "~");
  return name;
}

}  // namespace

TextLine clippedLine(std::string_view raw, Tone tone, size_t width) {
  std::string safe = plainAscii(raw);
  if (safe.size() > width) safe.replace(width - 1, std::string::npos, "~");
  return {std::move(safe), tone};
}

std::vector<TextLine> wrappedLines(std::string_view raw, Tone tone, size_t width) {
  std::vector<TextLine> lines;
  const size_t indent = width > 8 ? 4 : 0;
  std::string rest = plainAscii(raw);
  while (rest.size() > width) {
    const size_t space = rest.rfind(' ', width);
    const bool atSpace = space != std::string::npos && space > indent;
    lines.push_back({rest.substr(0, atSpace ? space : width), tone});
    rest.replace(0, atSpace ? space + 1 : width, indent, ' ');
  }
  lines.push_back({std::move(rest), tone});
  return lines;
}

void TextTable::add(Tone tone, std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = plainAscii(cell);
  cells.resize(columns_.size());
  rows_.push_back({tone, std::move(cells)});
}

std::vector<size_t> TextTable::widthsWithin(size_t width) const {
  std::vector<size_t> widths(columns_.size());
  for (size_t i = 0; i < widths.size(); ++i) {
    for (const TableRow& row : rows_) widths[i] = std::max(widths[i], row.cells[i].size());
    if (widths[i] != 0) widths[i] = std::max(widths[i], columns_[i].title.size());
    if (columns_[i].kind == TableColumn::kRemark) widths[i] = std::min(widths[i], kRemarkRoom);
  }
  const auto tooWide = [&] {
    const auto add = [](size_t sum, size_t column) { return column == 0 ? sum : sum + column + kGap; };
    return std::accumulate(widths.begin(), widths.end(), size_t{0}, add) > width + kGap;
  };
  const auto shortenNames = [&](size_t shortest) {
    for (size_t most = *std::ranges::max_element(widths); most >= shortest && tooWide(); --most) {
      for (size_t i = 0; i < widths.size(); ++i) {
        if (columns_[i].kind == TableColumn::kName) widths[i] = std::min(widths[i], most);
      }
    }
  };
  shortenNames(2 * kShortestName);
  for (int level = std::ranges::max(columns_, {}, &TableColumn::expendable).expendable; level > 0 && tooWide();
       --level) {
    for (size_t i = 0; i < widths.size(); ++i) {
      if (columns_[i].expendable == level) widths[i] = 0;
    }
  }
  shortenNames(kShortestName);
  return widths;
}

std::vector<TextLine> TextTable::lines(size_t width) const {
  const std::vector<size_t> widths = widthsWithin(width);
  const auto lay = [&](const TableRow& row) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string& cell = row.cells[i];
      if (columns_[i].kind == TableColumn::kName) line += text("{:<{}}", shortened(cell, widths[i]), widths[i]);
      if (columns_[i].kind == TableColumn::kNumber) line += text("{:>{}}", cell, widths[i]);
      if (columns_[i].kind == TableColumn::kRemark) line += cell;
      line.append(kGap, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    return clippedLine(line, row.tone, width);
  };
  TableRow heading{Tone::kHeading};
  for (const TableColumn& column : columns_) heading.cells.emplace_back(column.title);
  std::vector<TextLine> lines{lay(heading)};
  for (const TableRow& row : rows_) lines.push_back(lay(row));
  return lines;
}

}  // namespace braid::top
