// Checks, or with --write rewrites, the tables that docs/reference/settings.md takes from the plugin's table of
// settings.
#include <fstream>
#include <iostream>
#include <sstream>

#include "common/error.h"
#include "common/setting_facts.h"

namespace braid {
namespace {

std::string markdownTable(bool forTuner) {
  std::string table = "| Variable | Takes | Default | Meaning |\n|---|---|---|---|\n";
  for (const SettingFacts& setting : describeSettings()) {
    if (setting.forTuner != forTuner) continue;
    const std::string byDefault = setting.byDefault.empty() ? "unset" : text("`{}`", setting.byDefault);
    table += text("| `{}` | {} | {} | {} |\n", setting.name, setting.allowed, byDefault, setting.meaning);
  }
  return table;
}

void fillIn(std::string& page, std::string_view part, const std::string& table) {
  const std::string opening = text("<!-- ./dev manual writes this table: {} -->\n", part);
  const size_t start = page.find(opening);
  const size_t end = page.find("<!-- end -->", start);
  if (end == std::string::npos) throw Error(Fault::kUsage, "the page lacks the marks of the {} table", part);
  page.replace(start, end - start, text("{}\n{}\n", opening, table));
}

void settle(const char* path, bool write) {
  std::stringstream stored;
  if (!(stored << std::ifstream(path).rdbuf())) throw Error(Fault::kUsage, "cannot read {}", path);
  std::string page = stored.str();
  fillIn(page, "network", markdownTable(/*forTuner=*/false));
  fillIn(page, "tuner", markdownTable(/*forTuner=*/true));
  if (page == stored.str()) return;
  if (!write) throw Error(Fault::kUsage, "{} differs from the table of settings; run ./dev manual", path);
  if (!(std::ofstream(path) << page << std::flush)) throw Error(Fault::kSystem, "cannot write {}", path);
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) try {
  const bool write = argc == 3 && std::string_view(argv[1]) == "--write";
  if (argc != 2 && !write) throw std::invalid_argument("usage: settings-manual [--write] PAGE");
  braid::settle(argv[argc - 1], write);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
