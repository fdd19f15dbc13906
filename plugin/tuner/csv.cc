#include "tuner/csv.h"

#include <algorithm>
#include <charconv>

#include "common/error.h"

namespace braid::tuner {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string withPlainSigns(std::string_view line) {
  // No-break and thin spaces; the minus sign and the en dash; the byte-order mark of a file joined to another.
  constexpr std::pair<std::string_view, char> kSigns[] = {{"\u00a0", ' '}, {"\u202f", ' '}, {"\u2009", ' '},
                                                          {"\u2212", '-'}, {"\u2013", '-'}, {"\ufeff", ' '}};
  std::string plain;
  while (!line.empty()) {
    const auto* sign = std::ranges::find_if(kSigns, [&](const auto& known) { return line.starts_with(known.first); });
    const bool found = sign != std::end(kSigns);
    plain += found ? sign->second : line.front();
    line.remove_prefix(found ? sign->first.size() : 1);
  }
  return plain;
}

std::string_view withoutComment(std::string_view line) {
  // What a failed formula leaves in a cell must be refused, and not dropped with the rest of its row.
  constexpr std::string_view kFailures[] = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"};
  const size_t start = std::min(line.find('#'), line.size());
  const bool failure = std::ranges::any_of(kFailures, [&](auto word) { return line.substr(start).starts_with(word); });
  return failure ? line : line.substr(0, start);
}

// A row starts with a word, so the first separator is not part of a number. Tabs beside another one are padding.
char separatorOf(std::string_view row) {
  const size_t first = row.find_first_of(",;\t");
  if (first == kNowhere) return ',';
  const char next = row[row.find_first_not_of(" \t", first)];
  return next == ',' || next == ';' ? next : '\t';
}

CsvRow splitRow(std::string_view content, int line) {
  constexpr std::string_view kFiller = ",;\t \"";
  CsvRow row{line, ',', {}};
  const size_t first = content.find_first_not_of(kFiller);
  if (first == kNowhere) return row;
  bool quoted = std::ranges::count(content.substr(0, first), '"') % 2 == 1;
  content = content.substr(first, content.find_last_not_of(kFiller) - first + 1);
  // A spreadsheet that expected another separator keeps the whole row in one quoted cell.
  if (content.find('"') == kNowhere) quoted = false;

  row.separator = separatorOf(content);
  row.fields.emplace_back();
  for (const char letter : content) {
    if (letter == '"') {
      quoted = !quoted;
    } else if (letter == row.separator && !quoted) {
      row.fields.emplace_back();
    } else {
      row.fields.back() += letter;
    }
  }
  for (std::string& field : row.fields) field = std::string(trim(field));
  return row;
}

// The digits alone, if one kind of mark divides them into threes.
std::string withoutGroupMarks(std::string_view number) {
  const size_t first = number.find_first_of(",. '_");
  if (first == 0 || first > 3 || number.front() == '0' || (number.size() - first) % 4 != 0) return std::string(number);
  std::string digits(number.substr(0, first));
  for (size_t at = first; at < number.size(); at += 4) {
    if (number[at] != number[first]) return std::string(number);
    digits += number.substr(at + 1, 3);
  }
  return digits;
}

// Files have semicolons where the comma is the decimal mark.
bool hasDecimalMark(std::string_view number, char separator) {
  return number.find_first_of(separator == ';' ? ".," : ".") != kNowhere;
}

std::string withoutZeroFraction(const std::string& number) {
  const size_t mark = number.find_last_of(".,");
  const bool zero =
      mark != kNowhere && number.find(number[mark]) == mark && number.find_first_not_of('0', mark + 1) == kNowhere;
  return zero ? number.substr(0, mark) : number;
}

std::optional<size_t> exponentIn(std::string_view suffix) {
  if (!suffix.starts_with('e')) return std::nullopt;
  const auto exponent = parseInteger(suffix.substr(suffix.starts_with("e+") ? 2 : 1));
  return exponent >= 0 ? std::optional<size_t>(exponent) : std::nullopt;
}

// KB and MB are left out, since people mean two things by them.
std::optional<int> shiftOfUnit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 0;
  const size_t power = std::string_view("kmgt").find(unit.front());
  if (power == kNowhere || (unit.size() > 1 && unit.substr(1) != "ib" && unit.substr(1) != "i")) return std::nullopt;
  return 10 * static_cast<int>(power + 1);
}

}  // namespace

std::vector<CsvRow> splitCsv(std::string_view content) {
  std::vector<CsvRow> rows;
  for (int line = 1; !content.empty(); ++line) {
    const size_t end = std::min(content.find('\n'), content.size());
    CsvRow row = splitRow(withoutComment(withPlainSigns(content.substr(0, end))), line);
    content.remove_prefix(std::min(end + 1, content.size()));
    const bool namesSeparator = row.fields.size() == 1 && lowercase(row.fields[0]) == "sep=";
    if (!row.fields.empty() && !namesSeparator) rows.push_back(std::move(row));
  }
  return rows;
}

CsvNumber parseCsvNumber(std::string_view field, char separator) {
  const auto refusal = [&](std::string_view why) { return Error(Fault::kUsage, "'{}' {}", field, why); };
  const std::string lower = lowercase(field);
  std::string_view rest = lower;
  const bool negative = rest.starts_with('-');
  if (negative || rest.starts_with('+')) rest.remove_prefix(1);
  const size_t end = std::min(rest.find_first_not_of("0123456789,. '_"), rest.size());
  std::string number(trim(rest.substr(0, end)));
  std::string_view unit = rest.substr(end);

  if (const auto exponent = exponentIn(unit); exponent && !number.empty()) {
    // Spreadsheets save what a cell shows, and a narrow one shows even 1048576 as 1E+06.
    const size_t point = std::min(number.find_first_of(".,"), number.size());
    number.erase(point, 1);
    const size_t wholeDigits = point + *exponent;
    if (number.size() < wholeDigits) {
      throw refusal("may have been rounded; write every digit (in a spreadsheet, format the column as a number)");
    }
    if (number.find_first_not_of('0', wholeDigits) == kNowhere) {
      number.resize(wholeDigits);
      unit = {};
    }
  } else if (const std::string ungrouped = withoutGroupMarks(number); ungrouped == number) {
    if (!number.ends_with(",000")) number = withoutZeroFraction(number);  // 1024,000 may lack a group mark
  } else if (ungrouped.size() + 1 == number.size() && hasDecimalMark(number, separator)) {
    throw refusal("may mean thousands or a fraction; write plain digits");
  }

  const std::string digits = withoutGroupMarks(number);
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  const auto shift = shiftOfUnit(unit);
  if (digits.empty() || stop != digits.data() + digits.size() || !shift) {
    throw refusal("is not a whole number; write digits, alone or before KiB, MiB, GiB or TiB");
  }
  if (error != std::errc() || value > UINT64_MAX >> *shift) {
    throw refusal(text("is too large; use at most {}", UINT64_MAX));
  }
  return {negative && value != 0, value << *shift};
}

}  // namespace braid::tuner
