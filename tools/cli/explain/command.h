#pragma once

#include <cstdio>

#include "cli/explain/explanation.h"
#include "cli/shared/command.h"
#include "cli/shared/nccl_conf.h"
#include "common/settings.h"

namespace braid::cli {

class ExplainCommand : public Command {
 public:
  explicit ExplainCommand(CLI::App& braid)
      : Command(braid, "explain", "Show what the tuner would choose for a collective, and why; needs no GPU") {
    addNumber("--ranks", query_.ranks, 1, kMostRanks, "Ranks of the communicator")->required();
    addNumber("--nodes", query_.nodes, 1, kMostRanks, "Hosts or NVLink domains that they are spread over");
    addNumber("--partition-size", partitionSize_, 1, kMostRanks, "In place of BRAID_PARTITION_SIZE");
    app_.add_option("--op", op_, "A collective, such as allreduce or alltoall")->type_name("NAME")->required();
    addSize("--bytes", query_.bytes, "The whole buffer, as in nccl-tests")->required();
    app_.add_option("--profile", profile_, "In place of BRAID_PROFILE")->type_name("PROFILE");
    app_.add_option("--rules", rules_, "In place of NCCL_TUNER_CONFIG_FILE")->type_name("FILE");
    app_.add_flag("--json", json_, "Print JSON");
  }

  int run() {
    query_.op = tuner::parseOp(op_);
    Environment::Variables variables = asNcclSees(Environment::ofProcess()).variables();
    if (partitionSize_) variables["BRAID_PARTITION_SIZE"] = std::to_string(*partitionSize_);
    if (app_.count("--profile") != 0) variables["BRAID_PROFILE"] = profile_;
    if (app_.count("--rules") != 0) variables["NCCL_TUNER_CONFIG_FILE"] = rules_;
    const Environment environment(std::move(variables));
    explain::Explanation explanation = explain::explain(tuner::Tuning::read(environment), query_);
    if (query_.op == tuner::Op::kAllToAll) explanation.library = explainLibrary(environment, explanation);
    std::fputs((json_ ? formatJson(explanation) : formatText(explanation)).c_str(), stdout);
    return 0;
  }

 private:
  explain::ExplainQuery query_;
  std::optional<int> partitionSize_;
  std::string op_;
  std::string profile_;
  std::string rules_;
  bool json_ = false;
};

}  // namespace braid::cli
