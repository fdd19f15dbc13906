// A subcommand of `braid`. The subcommands are headers, so that CLI11 is compiled once.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::cli {

class Command {
 public:
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  bool chosen() const { return app_.parsed(); }

 protected:
  Command(CLI::App& braid, const std::string& name, const std::string& help)
      : app_(*braid.add_subcommand(name, help)) {}
  ~Command() = default;

  CLI::Option* addSize(const std::string& flags, size_t& value, const std::string& help) {
    const auto parse = [&value, flags](const std::string& text) { value = parseSize(firstOf(flags), text); };
    return app_.add_option_function<std::string>(flags, parse, help)->type_name("SIZE");
  }

  template <typename Integer>
  CLI::Option* addNumber(const std::string& flags, Integer& value, int least, int most, const std::string& help) {
    const auto parse = [&value, flags, least, most](const std::string& text) {
      value = parseNumber(firstOf(flags), text, least, most);
    };
    return app_.add_option_function<std::string>(flags, parse, help)->type_name("N");
  }

  CLI::Option* addSeconds(const std::string& flag, double& value, double least, double most, const std::string& help) {
    const auto parse = [=, &value](const std::string& text) { value = parseSeconds(flag, text, least, most); };
    return app_.add_option_function<std::string>(flag, parse, help)->type_name("SECONDS");
  }

  void addRendezvous(std::string& place, std::string& job) {
    app_.add_option("--rendezvous", place, "Where a launcher's ranks meet rank 0")->type_name("HOST:PORT");
    app_.add_option("--job", job, "A name that tells this job from others at the rendezvous")->type_name("NAME");
  }

  // One of -b and -e alone moves the other out of its way.
  void settleSizes(size_t& least, size_t& most) const {
    if (app_.count("-e") == 0) most = std::max(most, least);
    if (app_.count("-b") == 0) least = std::min(least, most);
    if (least > most) throw Error(Fault::kUsage, "-b is larger than -e; lower -b or raise -e");
  }

  CLI::App& app_;

 private:
  static std::string firstOf(const std::string& flags) { return flags.substr(0, flags.find(',')); }
};

}  // namespace braid::cli
