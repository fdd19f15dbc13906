// The `braid` command: reads the command line, and hands over to a subcommand.
#include <cmath>
#include <cstdio>

#include <CLI/CLI.hpp>

#include "bench/coordinator.h"
#include "bench/rank.h"
#include "bench/text.h"
#include "driver/plugin.h"

namespace braid {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

class BenchCommand {
 public:
  explicit BenchCommand(CLI::App& braid)
      : app_(*braid.add_subcommand("bench", "Run all-to-all through a net plugin as NCCL would, with no GPU")) {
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
    addNumber("--ranks", options_.ranks, 2, bench::kMostRanks, "Ranks to start here (2; none under a launcher)");
    app_.add_option("--rank-env", rankSettings_, "Set a variable for one rank; may be repeated")
        ->type_name("RANK:NAME=VALUE");
    app_.add_option("--rendezvous", options_.rendezvous, "Where a launcher's ranks meet rank 0")
        ->type_name("HOST:PORT");
    app_.add_option("--job", options_.job, "A name that tells this job from others at the rendezvous")
        ->type_name("NAME");
    app_.add_option("--timeout", options_.timeoutSeconds, "Fail when nothing moves for this long (60)")
        ->type_name("SECONDS");
    app_.add_flag("--json", options_.json, "Print JSON instead of the table");
    addNumber("--progress", options_.progressMs, 1, 60'000, "Add to the JSON the bytes received in every N ms");

    // Hidden: the coordinator starts each rank with its number, the count of ranks and a socket.
    app_.add_option("--as-rank", asRank_)->expected(3)->group("");
  }

  bool chosen() const { return app_.parsed(); }

  int run(const std::vector<std::string>& arguments) {
    finishOptions();
    if (asRank_.empty()) return bench::run(options_, arguments);
    return bench::runRank(options_, asRank_[0], asRank_[1], bench::Descriptor(asRank_[2]));
  }

 private:
  void addSize(const std::string& flags, size_t& value, const std::string& help) {
    const auto parse = [&value, flags](const std::string& text) {
      value = bench::parseSize(flags.substr(0, flags.find(',')), text);
    };
    app_.add_option_function<std::string>(flags, parse, help)->type_name("SIZE");
  }

  void addNumber(const std::string& flags, int& value, int least, int most, const std::string& help) {
    const auto parse = [&value, flags, least, most](const std::string& text) {
      value = bench::parseNumber(flags.substr(0, flags.find(',')), text, least, most);
    };
    app_.add_option_function<std::string>(flags, parse, help)->type_name("N");
  }

  void finishOptions() {
    if (app_.count("-e") == 0) options_.maxBytes = std::max(options_.maxBytes, options_.minBytes);
    if (app_.count("-b") == 0) options_.minBytes = std::min(options_.minBytes, options_.maxBytes);
    if (options_.minBytes > options_.maxBytes) throw bench::UsageError("-b is larger than -e; lower -b or raise -e");
    if (options_.chunkBytes < 512 || options_.chunkBytes > size_t{1} << 30) {
      throw bench::UsageError("--chunk is out of range; give a size from 512 to 1G");
    }
    if (std::isnan(options_.timeoutSeconds) || options_.timeoutSeconds < 0.1 || options_.timeoutSeconds > 1e6) {
      throw bench::UsageError("--timeout is out of range; give 0.1 to 1000000 seconds");
    }
    if (app_.count("--duration") != 0) {
      if (std::isnan(options_.durationSeconds) || options_.durationSeconds < 0.1 || options_.durationSeconds > 1e6) {
        throw bench::UsageError("--duration is out of range; give 0.1 to 1000000 seconds");
      }
      if (app_.count("-n") != 0) throw bench::UsageError("--duration takes the place of -n; give one of them");
    }
    if (options_.progressMs != 0 && !options_.json)
      throw bench::UsageError("--progress is not in the table; add --json");
    for (const std::string& text : rankSettings_) options_.rankSettings.push_back(bench::parseRankSetting(text));
  }

  CLI::App& app_;
  bench::Options options_;
  std::vector<std::string> rankSettings_;
  std::vector<int> asRank_;
};

int dispatch(int argc, char** argv) {
  CLI::App app("Tools for Braid, a network plugin for NCCL", "braid");
  app.set_version_flag("--version", "braid " BRAID_VERSION);
  BenchCommand bench(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }
  if (bench.chosen()) return bench.run({argv, argv + argc});
  std::fputs(app.help().c_str(), stderr);
  return kMisused;
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  try {
    return braid::dispatch(argc, argv);
  } catch (const std::exception& error) {
    braid::bench::printError(std::string("braid: ") + error.what());
    return dynamic_cast<const braid::bench::UsageError*>(&error) != nullptr ? braid::kMisused : braid::kFailed;
  }
}
