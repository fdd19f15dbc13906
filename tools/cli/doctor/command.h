#pragma once

#include "cli/doctor/doctor.h"
#include "cli/shared/command.h"
#include "common/clock.h"

namespace braid::cli {

class DoctorCommand : public Command {
 public:
  explicit DoctorCommand(CLI::App& braid)
      : Command(braid, "doctor", "Check this host, or under a launcher every link between the job's hosts") {
    app_.footer("Exit status: 0 no errors, 1 errors (or warnings, with --strict), 2 misuse, 3 it could not finish");

    app_.option_defaults()->group("Verdict");
    app_.add_flag("--json", options_.json, "Print JSON instead of text");
    app_.add_flag("--strict", options_.strict, "Exit with 1 on warnings too");
    app_.add_option("--ignore", options_.ignored, "Leave out the findings with these codes")
        ->delimiter(',')
        ->type_name("CODE,...");

    app_.option_defaults()->group("Host");
    addNumber("--rails", options_.leastRails, 1, 1024, "Fewer rails than this is an error");
    app_.add_option("--nccl", options_.nccl, "The libnccl.so.2 that jobs use (the loader's and pip's)")
        ->type_name("PATH");
    app_.add_option("--name", options_.name, "What to call this host (its host name)")->type_name("NAME");
    addTime("--timeout", options_.timeout, "For the ranks to meet, and for a host's checks (30)");

    app_.option_defaults()->group("Links");
    addTime("--duration", options_.duration, "Of traffic in each direction of a link (0.25)");
    addTime("--patience", options_.patience, "A link that is silent for this long is dead (5)");
    addNumber("--slow-below", options_.slowPercent, 0, 100, "Slow: under N% of what like links deliver (75)");
    addNumber("--min-rate", options_.leastMbps, 1, 100'000'000, "Also slow: under N Mbit/s");
    addNumber("--rounds", options_.rounds, 1, 1'000'000, "Check each host against only N others (all)");
    addTime("--budget", options_.budget, "Start no round after this long (900)");

    app_.option_defaults()->group("Job");
    addRendezvous(options_.rendezvous, options_.job);
    app_.add_flag("--local", options_.local, "Check only this host, even under a launcher")->excludes("--rendezvous");
  }

  int run() const { return doctor::run(options_); }

 private:
  void addTime(const std::string& flag, std::chrono::milliseconds& value, const std::string& help) {
    const auto parse = [&value, flag](const std::string& text) {
      value = std::chrono::round<std::chrono::milliseconds>(fromSeconds(parseSeconds(flag, text, 0.01, 1e6)));
    };
    app_.add_option_function<std::string>(flag, parse, help)->type_name("SECONDS");
  }

  doctor::DoctorOptions options_;
};

}  // namespace braid::cli
