// The `braid` command: reads the command line, and hands over to a subcommand.
#include <cstdio>

#include "cli/bench/command.h"
#include "cli/check/command.h"
#include "cli/doctor/command.h"
#include "cli/env/command.h"
#include "cli/explain/command.h"
#include "cli/plan/command.h"
#include "cli/report/command.h"
#include "cli/run/command.h"
#include "cli/shared/text.h"
#include "cli/top/command.h"
#include "cli/trace/command.h"
#include "cli/tune/command.h"
#include "common/error.h"

namespace braid {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

int dispatch(int argc, char** argv) {
  CLI::App app("Tools for Braid, a network, tuner and collective plugin for NCCL", "braid");
  app.set_version_flag("--version", "braid " BRAID_VERSION);
  app.require_subcommand(0, 1);
  cli::RunCommand run(app);
  cli::EnvCommand env(app);
  cli::CheckCommand check(app);
  cli::DoctorCommand doctor(app);
  cli::BenchCommand bench(app);
  cli::TopCommand top(app);
  cli::ReportCommand report(app);
  cli::TraceCommand trace(app);
  cli::TuneCommand tune(app);
  cli::ExplainCommand explain(app);
  cli::PlanCommand plan(app);
  try {
    app.parse(run.takeCommand(argc, argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }
  if (run.chosen()) return run.run();
  if (env.chosen()) return env.run();
  if (check.chosen()) return check.run();
  if (doctor.chosen()) return doctor.run();
  if (bench.chosen()) return bench.run({argv, argv + argc});
  if (top.chosen()) return top.run();
  if (report.chosen()) return report.run();
  if (trace.chosen()) return trace.run();
  if (tune.chosen()) return tune.run();
  if (explain.chosen()) return explain.run();
  if (plan.chosen()) return plan.run();
  std::fputs(app.help().c_str(), stderr);
  return kMisused;
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  try {
    return braid::dispatch(argc, argv);
  } catch (const std::exception& error) {
    braid::printError(std::string("braid: ") + error.what());
    return braid::Error::from(error).fault() == braid::Fault::kUsage ? braid::kMisused : braid::kFailed;
  }
}
