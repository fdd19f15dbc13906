#include "cli/doctor/finding.h"

#include "common/text.h"

namespace braid::doctor {

void Findings::add(Grade grade, Code code, std::vector<Location> locations, std::string what, std::string fix) {
  all.push_back({grade, std::string(code.name), std::move(locations), std::move(what), std::move(fix)});
}

void Findings::addHere(Grade grade, Code code, std::string part, std::string what, std::string fix) {
  add(grade, code, {{"", std::move(part)}}, std::move(what), std::move(fix));
}

void Findings::quote(Grade grade, Code code, std::string_view message, std::string_view otherwise) {
  const size_t cut = std::min(message.find("; "), message.find(": use "));
  const std::string_view fix = cut == std::string_view::npos ? otherwise : message.substr(cut + 2);
  addHere(grade, code, "", std::string(message.substr(0, cut)), std::string(fix));
}

void Findings::adopt(const Findings& theirs, const std::string& host) {
  for (const Finding& finding : theirs.all) {
    auto same = std::find_if(all.begin(), all.end(), [&](const Finding& known) {
      return known.grade == finding.grade && known.what == finding.what && known.fix == finding.fix;
    });
    if (same == all.end()) same = all.insert(same, {finding.grade, finding.code, {}, finding.what, finding.fix});
    for (const Location& location : finding.locations) {
      const Location there{host, location.part};
      if (std::find(same->locations.begin(), same->locations.end(), there) == same->locations.end()) {
        same->locations.push_back(there);
      }
    }
  }
}

std::string someOf(const std::vector<std::string>& names) { return abridged(names, /*most=*/8); }

std::string rateText(double bitsPerSecond) {
  const bool giga = bitsPerSecond >= 999.5e6;
  const double number = bitsPerSecond / (giga ? 1e9 : 1e6);
  return text("{:.{}g} {}bit/s", number, number >= 999.5 ? 6 : 3, giga ? 'G' : 'M');
}

}  // namespace braid::doctor
