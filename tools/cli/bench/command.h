#pragma once

#include <cmath>

#include "cli/bench/bench.h"
#include "cli/bench/host_agent.h"
#include "cli/bench/rank.h"
#include "cli/ranks/launcher.h"
#include "cli/shared/command.h"
#include "common/net_client.h"

namespace braid::cli {

class BenchCommand : public Command {
 public:
  explicit BenchCommand(CLI::App& braid)
      : Command(braid, "bench", "Run all-to-all through a net plugin as NCCL would, with no GPU") {
    app_.option_defaults()->group("Sizes");
    addSize("-b,--minbytes", options_.minBytes, "First size: one rank's whole send buffer (1K)");
    addSize("-e,--maxbytes", options_.maxBytes, "Last size (32M)");
    addNumber("-f,--stepfactor", options_.factor, 2, 1 << 20, "Factor from one size to the next (2)");
    addNumber("-n,--iters", options_.iterations, 1, 1'000'000, "Timed iterations at each size (20)");
    app_.add_option("--duration", options_.durationSeconds, "Run each size for this long with no pause, instead of -n")
        ->type_name("SECONDS");
    addNumber("-w,--warmup_iters", options_.warmups, 0, 1'000'000, "Untimed iterations before them (5)");
    addSize("--buffer", options_.bufferBytes, "Bytes a rank may send between two checks (64M)");
    app_.add_flag("--one-way", options_.oneWay, "Only rank 0 sends");
    app_.add_option("--schedule", options_.schedule, "Run this schedule, a file or a built-in one, as in braid plan")
        ->type_name("FILE")
        ->excludes("--duration", "--one-way");
    app_.add_option("--engine", options_.engine, "proxy: NCCL's sends; one-sided: its puts; offload: Braid's (proxy)")
        ->type_name("NAME")
        ->check(CLI::IsMember({bench::kProxyEngine, bench::kOneSidedEngine, bench::kOffloadEngine}));
    app_.add_flag("--stress", options_.stress, "With --engine offload: change all sizes in each call, and delay ranks")
        ->excludes("--duration", "--one-way");

    app_.option_defaults()->group("Plugin");
    app_.add_option("--plugin", options_.plugin, "Any NCCL net plugin (libnccl-net-braid.so)")->type_name("PATH");
    addNumber("--net-version", options_.netVersion, driver::kOldestVersion, driver::kNewestVersion,
              "ncclNet version to use (the plugin's highest)");
    addNumber("--channels", options_.channels, 1, 64, "Connections to each peer (one for each device, at least 2)");
    app_.add_flag("--fuse", options_.fuse, "Fuse the devices into one");
    addSize("--chunk", options_.chunkBytes, "Largest message; small sizes use a half or a quarter (128K)");
    app_.add_flag("--fixed-chunk", options_.fixedChunk, "Use the whole chunk at every size");
    addNumber("--window", options_.window, 1, NCCL_NET_MAX_REQUESTS,
              "Messages in flight on a connection (16 / peers in the batch, at most 8)");
    addNumber("--idle-sleep", options_.idleSleepUs, 0, 100'000, "Microseconds to sleep when idle (0: only yield)");

    app_.option_defaults()->group("Job");
    addNumber("--ranks", options_.ranks, 2, ranks::kLargestJob, "Ranks to start here (2; none under a launcher)");
    app_.add_option("--rank-env", rankSettings_, "Set a variable for one rank; may be repeated")
        ->type_name("RANK:NAME=VALUE");
    addRendezvous(options_.rendezvous, options_.job);
    app_.add_option("--timeout", options_.timeoutSeconds, "Fail when nothing moves for this long (60)")
        ->type_name("SECONDS");
    app_.add_flag("--json", options_.json, "Print JSON instead of the table");
    addNumber("--progress", options_.progressMs, 1, 60'000, "Add to the JSON the bytes received in every N ms");
    app_.add_option("--plot", options_.plot, "Draw the results as SVG (with --hosts: braid-bench.svg)")
        ->type_name("FILE");
    app_.add_flag("--no-plot", noPlot_, "Draw nothing")->excludes("--plot");

    app_.option_defaults()->group("Cluster");
    CLI::Option* hosts = app_.add_option("--hosts", hosts_, "Start the ranks on these hosts, like a,b:4,gpu[01-08]")
                             ->type_name("LIST")
                             ->excludes("--ranks");
    addNumber("--ranks-per-host", options_.ranksPerHost, 1, ranks::kLargestJob, "Ranks on a host with no count (1)")
        ->needs(hosts);
    app_.add_option("--launcher", options_.launcher, "ssh, mpirun or srun, with any options (chosen for you)")
        ->type_name("COMMAND")
        ->needs(hosts);
    app_.add_option("--braid-path", options_.braidPath, "Where the hosts have this command (as here)")
        ->type_name("PATH")
        ->needs(hosts);
    app_.add_option("-x,--export", options_.exports, "Pass on a variable besides NCCL_*, BRAID_* and LD_LIBRARY_PATH")
        ->type_name("NAME[=VALUE]")
        ->needs(hosts);

    // Hidden: the coordinator starts each rank with its number, the count of ranks and a socket.
    app_.add_option("--as-rank", asRank_)->expected(3)->group("");
    app_.add_option("--as-agent", asAgent_)->group("");  // and each host's agent with its configuration
  }

  int run(const std::vector<std::string>& arguments) {
    if (!asAgent_.empty()) return bench::runHostAgent(asAgent_);
    finishOptions();
    if (asRank_.empty()) return bench::run(options_, arguments);
    return bench::runRank(options_, asRank_[0], asRank_[1], Descriptor(asRank_[2]));
  }

 private:
  void finishOptions() {
    settleSizes(options_.minBytes, options_.maxBytes);
    if (options_.chunkBytes < 512 || options_.chunkBytes > size_t{1} << 30) {
      throw Error(Fault::kUsage, "--chunk is out of range; give a size from 512 to 1G");
    }
    if (std::isnan(options_.timeoutSeconds) || options_.timeoutSeconds < 0.1 || options_.timeoutSeconds > 1e6) {
      throw Error(Fault::kUsage, "--timeout is out of range; give 0.1 to 1000000 seconds");
    }
    if (app_.count("--duration") != 0) {
      if (std::isnan(options_.durationSeconds) || options_.durationSeconds < 0.1 || options_.durationSeconds > 1e6) {
        throw Error(Fault::kUsage, "--duration is out of range; give 0.1 to 1000000 seconds");
      }
      if (app_.count("-n") != 0) throw Error(Fault::kUsage, "--duration takes the place of -n; give one of them");
    }
    if (options_.progressMs != 0 && !options_.json)
      throw Error(Fault::kUsage, "--progress is not in the table; add --json");
    settleEngine();
    if (app_.count("--hosts") != 0) options_.hosts = hosts_;
    if (options_.hosts && options_.plot.empty() && !noPlot_ && !options_.stress) options_.plot = "braid-bench.svg";
    for (const std::string& text : rankSettings_) options_.rankSettings.push_back(bench::parseRankSetting(text));
  }

  void settleEngine() {
    if (options_.stress && options_.engine != bench::kOffloadEngine)
      throw Error(Fault::kUsage, "--stress needs --engine offload; add that");
    if (options_.stress && (!options_.plot.empty() || options_.progressMs != 0)) {
      throw Error(Fault::kUsage, "--stress measures no speed; leave out --plot and --progress");
    }
    for (const char* flag : {"--schedule", "--channels", "--fuse", "--chunk", "--fixed-chunk", "--window"}) {
      if (options_.engine != bench::kProxyEngine && app_.count(flag) != 0) {
        throw Error(Fault::kUsage, "{} does not apply to --engine {}; leave it out", flag, options_.engine);
      }
    }
  }

  bench::BenchOptions options_;
  std::vector<std::string> rankSettings_;
  std::string hosts_;
  bool noPlot_ = false;
  std::vector<int> asRank_;
  std::string asAgent_;
};

}  // namespace braid::cli
