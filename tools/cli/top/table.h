// Lines of a frame, and tables that give up their least important columns to fit. Pure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::top {

enum class Tone { kPlain, kHeading, kWarning, kAlarm };

// Printable ASCII alone, so a byte is a column.
struct TextLine {
  std::string text;
  Tone tone = Tone::kPlain;
};

// Any text as a line of at most `width` columns.
TextLine clippedLine(std::string_view raw, Tone tone, size_t width);
// The same over as many lines as it takes, broken at spaces.
std::vector<TextLine> wrappedLines(std::string_view raw, Tone tone, size_t width);

struct TableColumn {
  enum Kind {
    kName,
    kNumber,
    kRemark,  // the last one, which takes what room is left
  };
  std::string_view title;
  Kind kind;
  int expendable = 0;  // the highest goes first, and 0 never
};

class TextTable {
 public:
  explicit TextTable(std::vector<TableColumn> columns) : columns_(std::move(columns)) {}

  void add(Tone tone, std::vector<std::string> cells);
  size_t size() const { return rows_.size(); }

  // The heading and every row. A column that is empty throughout is left out.
  std::vector<TextLine> lines(size_t width) const;

 private:
  struct TableRow {
    Tone tone;
    std::vector<std::string> cells;
  };

  // 0 for a column that is left out.
  std::vector<size_t> widthsWithin(size_t width) const;

  std::vector<TableColumn> columns_;
  std::vector<TableRow> rows_;
};

}  // namespace braid::top
