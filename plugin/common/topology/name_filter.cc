#include "common/topology/name_filter.h"

#include <algorithm>

#include "common/text.h"

namespace braid {
namespace {

bool consume(std::string_view& input, char mark) {
  if (!input.starts_with(mark)) return false;
  input.remove_prefix(1);
  return true;
}

std::string_view nextField(std::string_view& entry) {
  const std::string_view field = entry.substr(0, entry.find(':'));
  entry.remove_prefix(field.size());
  consume(entry, ':');
  return field;
}

}  // namespace

NameFilter::NameFilter(std::string_view list) {
  inverted_ = consume(list, '^');
  exact_ = consume(list, '=');
  for (std::string_view fields : split(list, ",")) {
    Entry entry{std::string(nextField(fields))};
    for (int* number : {&entry.port, &entry.rail, &entry.plane}) {
      *number = static_cast<int>(parseInteger(nextField(fields)).value_or(kAny));
    }
    if (!entry.name.empty()) entries_.push_back(std::move(entry));
  }
}

std::optional<NameFilter::Entry> NameFilter::admit(std::string_view name, int port) const {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return (exact_ ? name == entry.name : name.starts_with(entry.name)) &&
           (port == kAny || entry.port == kAny || port == entry.port);
  });
  const bool listed = entries_.empty() || found != entries_.end();
  if (listed == inverted_) return std::nullopt;
  return found != entries_.end() ? *found : Entry{};
}

std::vector<std::string> NameFilter::looseMatches(const std::set<std::string>& names) const {
  const auto isListed = [&](const std::string& name) {
    return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.name == name; });
  };
  std::vector<std::string> notes;
  for (const Entry& entry : entries_) {
    if (exact_ || !names.contains(entry.name)) continue;
    std::string others;
    for (const std::string& name : names) {
      if (name.starts_with(entry.name) && !isListed(name)) appendItem(others, name);
    }
    if (others.empty()) continue;
    notes.push_back(text("'{0}' matches both {0} and {1}; start the list with '{2}' for exact names", entry.name,
                         others, inverted_ ? "^=" : "="));
  }
  return notes;
}

}  // namespace braid
