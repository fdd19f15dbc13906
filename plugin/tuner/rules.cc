#include "tuner/rules.h"

#include <algorithm>
#include <climits>

#include "common/settings.h"
#include "common/text_file.h"
#include "tuner/csv.h"
#include "tuner/shape.h"

namespace braid::tuner {
namespace {

enum Column : uint8_t { kOp, kLeast, kMost, kAlgorithm, kProtocol, kChannels, kNodes, kRanks, kPipelined, kRegistered };

struct Heading {
  std::string_view name;
  std::string_view spellings;  // in lower case, letters only
};

constexpr std::array<Heading, 10> kHeadings{{
    {"collective_type", "collectivetype colltype collective coll op operation type"},
    {"min_bytes", "minbytes minsize min"},
    {"max_bytes", "maxbytes maxsize max"},
    {"algorithm", "algorithm algo"},
    {"protocol", "protocol proto"},
    {"channels", "channels nchannels numchannels"},
    {"nNodes", "nnodes nodes numnodes"},
    {"nRanks", "nranks ranks numranks"},
    {"numPipeOps", "numpipeops pipeops"},
    {"regBuff", "regbuff registered"},
}};
constexpr size_t kRequiredColumns = kPipelined;

std::string listOfColumns() {
  std::string list;
  for (const Heading& heading : kHeadings) appendItem(list, heading.name, ",");
  return list;
}

bool spells(std::string_view field, const Heading& heading) {
  std::string letters = lowercase(field);
  std::erase_if(letters, [](char letter) { return letter < 'a' || letter > 'z'; });
  return std::ranges::count(split(heading.spellings, " "), letters) > 0;
}

// However it is mistyped or separated, a rule keeps most of its five numbers, and so is never skipped.
bool resemblesRule(const CsvRow& row) {
  int numbers = 0;
  for (const std::string& field : row.fields) {
    for (const auto word : split(field, " \t,;|")) numbers += word.find_first_of("0123456789") < 2 ? 1 : 0;
  }
  return numbers >= 4;
}

bool isHeader(const CsvRow& row) {
  const auto isHeading = [](const std::string& field) {
    return std::ranges::any_of(kHeadings, [&](const Heading& heading) { return spells(field, heading); });
  };
  return !resemblesRule(row) && std::ranges::count_if(row.fields, isHeading) >= 3;
}

// NCCL's example goes by position alone, so another order would mean two things.
void checkHeader(const CsvRow& row) {
  for (size_t i = 0; i < std::min(row.fields.size(), kHeadings.size()); ++i) {
    if (spells(row.fields[i], kHeadings[i])) continue;
    throw Error(Fault::kUsage, "column {} is headed '{}', not {}; use the order {}", i + 1, row.fields[i],
                kHeadings[i].name, listOfColumns());
  }
}

CsvNumber numberIn(const CsvRow& row, Column column) {
  try {
    return parseCsvNumber(row.fields[column], row.separator);
  } catch (const Error& error) {
    throw Error(Fault::kUsage, "{} {}", kHeadings[column].name, error.what());
  }
}

uint64_t bytesIn(const CsvRow& row, Column column) {
  const auto [negative, magnitude] = numberIn(row, column);
  if (!negative) return magnitude;
  if (column == kMost && magnitude == 1) return UINT64_MAX;  // as NCCL's example reads it
  throw Error(Fault::kUsage, "{} '{}' is negative; use {} for no limit", kHeadings[column].name, row.fields[column],
              column == kMost ? -1 : 0);
}

// Nothing for -1, or for an optional column that is left out.
std::optional<int> countIn(const CsvRow& row, Column column, unsigned least, unsigned most) {
  if (column >= kRequiredColumns && (column >= row.fields.size() || row.fields[column].empty())) return std::nullopt;
  const auto [negative, magnitude] = numberIn(row, column);
  if (negative && magnitude == 1) return std::nullopt;
  if (!negative && magnitude >= least && magnitude <= most) return static_cast<int>(magnitude);
  throw Error(Fault::kUsage, "{} '{}' is out of range; use {} to {}, or -1 for any", kHeadings[column].name,
              row.fields[column], least, most);
}

// Unquoted, 1,024 ranks would pass for 1 rank and 24 operations.
void checkForSplitRanks(const CsvRow& row) {
  if (row.separator != ',' || row.fields.size() <= kPipelined) return;
  const std::string& next = row.fields[kPipelined];
  if (next.size() == 3 && next.front() == '0' && parseInteger(next)) {
    throw Error(Fault::kUsage, "a comma splits nRanks '{},{}'; write plain digits", row.fields[kRanks], next);
  }
}

// Columns that the header adds after NCCL's ten are the user's notes.
Rule ruleIn(const CsvRow& row, size_t headedColumns) {
  const size_t count = row.fields.size();
  if (count < kRequiredColumns || count > std::max(kHeadings.size(), headedColumns)) {
    throw Error(Fault::kUsage,
                "a rule has 8 to 10 fields, not {}; write {} (the last two are optional), and put # before other text",
                count, listOfColumns());
  }
  checkForSplitRanks(row);
  Rule rule{.op = parseOp(row.fields[kOp]),
            .leastBytes = bytesIn(row, kLeast),
            .mostBytes = bytesIn(row, kMost),
            .choice = {{parseAlgorithm(row.fields[kAlgorithm]), parseProtocol(row.fields[kProtocol])},
                       countIn(row, kChannels, 0, kMostChannels).value_or(0)},
            .nodes = countIn(row, kNodes, 1, kMostRanks),
            .ranks = countIn(row, kRanks, 1, kMostRanks),
            .pipelined = countIn(row, kPipelined, 1, INT_MAX),
            .line = row.line};
  if (const auto registered = countIn(row, kRegistered, 0, 1)) rule.registered = *registered == 1;
  if (rule.op == Op::kAllToAll) throw Error(Fault::kUsage, "NCCL never asks a tuner about alltoall; remove the rule");
  if (rule.leastBytes > rule.mostBytes) {
    throw Error(Fault::kUsage, "min_bytes {} is above max_bytes {}; put the smaller first", rule.leastBytes,
                rule.mostBytes);
  }
  return rule;
}

}  // namespace

std::vector<Rule> loadRules(const std::string& path) {
  return parseRules(readSmallFile(path, "name a CSV file of rules"), path);
}

std::vector<Rule> parseRules(std::string_view content, std::string_view name) {
  const std::vector<CsvRow> rows = splitCsv(decodeText(content, name));
  const auto header = std::ranges::find_if(rows, isHeader);
  // Only above a header can a row be a title.
  const int headerLine = header == rows.end() ? 0 : header->line;
  size_t headedColumns = 0;
  std::vector<Rule> rules;
  for (const CsvRow& row : rows) {
    try {
      if (isHeader(row)) {
        checkHeader(row);
        headedColumns = row.fields.size();
      } else if (row.line > headerLine || resemblesRule(row)) {
        rules.push_back(ruleIn(row, headedColumns));
      }
    } catch (const Error& error) {
      throw errorInFile(name, row.line, error.what());
    }
  }
  return rules;
}

std::string formatRules(std::span<const Rule> rules) {
  std::string csv;
  for (const Rule& rule : rules) {
    const auto [method, channels] = rule.choice;
    csv += text("{},{},{},{},{},{},{},{},{},{}\n", nameOf(rule.op), rule.leastBytes, rule.mostBytes,
                nameOf(method.algorithm), nameOf(method.protocol), channels == 0 ? -1 : channels,
                rule.nodes.value_or(-1), rule.ranks.value_or(-1), rule.pipelined.value_or(-1),
                rule.registered ? static_cast<int>(*rule.registered) : -1);
  }
  return csv;
}

}  // namespace braid::tuner
