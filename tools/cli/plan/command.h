#pragma once

#include "cli/plan/plan.h"
#include "cli/shared/command.h"
#include "collectives/schedule/builtin.h"

namespace braid::cli {

class PlanCommand : public Command {
 public:
  explicit PlanCommand(CLI::App& braid)
      : Command(braid, "plan", "Check, draw or write the schedule of a collective; needs no GPU"),
        check_(app_, "check", "Prove that it cannot deadlock or race, and that its result is right"),
        show_(app_, "show", "Draw its rounds, as text or as a picture"),
        export_(app_, "export", "Write it as MSCCL XML or as Chakra") {
    app_.require_subcommand(1);
    check_.options().add_flag("--json", json_, "Print JSON");
    show_.addNumber("--rank", rank_, 0, collective::kMostScheduleRanks, "Only this rank's part");
    show_.options().add_option("-o,--output", output_, "Draw it as SVG")->type_name("FILE");
    export_.options()
        .add_option("-o,--output", output_, "A file, or Chakra's prefix (standard output)")
        ->type_name("PATH");
    export_.options()
        .add_option("--format", format_, "msccl or chakra (chakra if PATH ends in .et)")
        ->type_name("FORMAT");
  }

  int run() const {
    if (check_.chosen()) return plan::check(check_.source, json_);
    if (show_.chosen()) return plan::show(show_.source, rank_, output_);
    return plan::write(export_.source, format_, output_);
  }

 private:
  struct Verb : Command {
    Verb(CLI::App& plan, const std::string& name, const std::string& help) : Command(plan, name, help) {
      app_.add_option("SCHEDULE", source.name, text("An XML or .et file, or {}", collective::kBuiltinNames))
          ->required();
      addNumber("--ranks", source.ranks, 1, collective::kMostScheduleRanks, "Ranks of a built-in schedule");
      app_.add_option("--partitions", source.partitions,
                      "Their size, or each one's, like 3,5 (BRAID_PARTITION_SIZE, or 8)")
          ->type_name("SIZES");
    }

    using Command::addNumber;
    CLI::App& options() { return app_; }

    plan::ScheduleSource source;
  };

  Verb check_;
  Verb show_;
  Verb export_;
  bool json_ = false;
  std::optional<int> rank_;
  std::string output_;
  std::string format_;
};

}  // namespace braid::cli
