// Lines of a frame, and tables that give up their least important columns to fit. Pure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::top {

enum class Tone { kPlain, kHeading, kWarning, kAlarm };

// Printable ASCII alone, so a byte is a column.
struct Line {
  std::string text;
  Tone tone = Tone::kPlain;
};

// Any text as a line of at most `width` columns.
Line clippedLine(std::string_view raw, Tone tone, size_t width);
// The same over as many lines as it takes, broken at spaces.
std::vector<Line> wrappedLines(std::string_view raw, Tone tone, size_t width);

struct Column {
  enum Kind {
    kName,
    kNumber,
    kRemark,  // the last one, which takes what room is left
  };
  std::string_view title;
  Kind kind;
  int expendable = 0;  // the highest goes first, and 0 never
};

class Table {
 public:
  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  void add(Tone tone, std::vector<std::string> cells);
  size_t size() const { return rows_.size(); }

  // The heading and every row. A column that is empty throughout is left out.
  std::vector<Line> lines(size_t width) const;

 private:
  struct Row {
    Tone tone;
    std::vector<std::string> cells;
  };

  // 0 for a column that is left out.
  std::vector<size_t> widthsWithin(size_t width) const;

  std::vector<Column> columns_;
  std::vector<Row> rows_;
};

}  // namespace braid::top
