#include "cli/check/check.h"

#include <cstdio>
#include <set>

#include "cli/check/findings.h"
#include "cli/env/changes.h"
#include "cli/measure/nccl.h"
#include "cli/measure/nccl_testbed.h"
#include "cli/measure/sampling.h"
#include "cli/shared/chart.h"
#include "cli/shared/files.h"
#include "cli/shared/text.h"

namespace braid::check {
namespace {

using measure::WorkerConfig;
using tuner::Op;

constexpr std::array kOps{Op::kAllToAll, Op::kAllReduce};
constexpr int kSamplesInRound = 3;

void print(const std::string& lines) {
  std::puts(lines.c_str());
  std::fflush(stdout);
}

class CheckSession {
 public:
  CheckSession(const CheckOptions& options, measure::NcclTestbed& testbed) : options_(options), testbed_(testbed) {}

  Findings run() {
    try {
      checkValues();
      compareSpeed();
      if (options_.failoverSeconds != 0) checkFailover();
      testbed_.stopWorkers();
    } catch (const std::exception& error) {
      throw Error(Fault::kRemote, "FAILED {}, {}", onStock_ ? "on stock NCCL" : "on Braid", error.what());
    }
    return findings_;
  }

 private:
  measure::NcclRelease start(WorkerConfig::Network network, bool forcing = false,
                             std::vector<std::string> variables = {}) {
    testbed_.stopWorkers();  // whose failure is still the last side's
    onStock_ = network == WorkerConfig::kStock;
    measure::NcclRelease nccl = testbed_.start({network, forcing, std::move(variables)});
    testbed_.joinAll();
    return nccl;
  }

  void verifyAllSizes() {
    for (const Op op : kOps) {
      for (const uint64_t bytes : options_.sizes()) testbed_.verify({op, bytes});
    }
  }

  // Right values prove nothing of Braid unless it carried them.
  void pass(std::string_view what) {
    const measure::NetworkUse use = testbed_.networkUse();
    if (use.sent() == 0) {
      throw Error(Fault::kUsage,
                  "which carried nothing: NCCL uses the network only between hosts that NVLink does not join; give "
                  "the launcher two such hosts");
    }
    findings_.use += use;
    print(text("  right  {}", what));
  }

  void checkValues() {
    const measure::NcclRelease nccl = start(WorkerConfig::kBraid);
    const std::vector<uint64_t> sizes = options_.sizes();
    print(text("{} on {}, with NCCL {} ({})\n\nValues through Braid, from {} to {}:", counted(testbed_.ranks(), "rank"),
               counted(testbed_.hosts(), "host"), measure::nameOfVersion(nccl.version), printable(nccl.file),
               bytesLabel(static_cast<double>(sizes.front())), bytesLabel(static_cast<double>(sizes.back()))));
    verifyAllSizes();
    pass("alltoall and allreduce, with your settings");

    start(WorkerConfig::kBraid, true);
    pass(text("allreduce by {}", joined(verifyEachMethod(), ", ")));

    // NCCL registers no buffer of a send that another rank's proxy makes.
    start(WorkerConfig::kBraid, false, {"NCCL_PXN_DISABLE=1"});
    testbed_.registerBuffers();
    verifyAllSizes();
    pass("both, after ncclCommRegister");

    if (std::ranges::none_of(findings_.use.rails, &measure::NetworkUse::RailBytes::rdma)) return;
    start(WorkerConfig::kBraid, false, {"NCCL_NET_GDR_LEVEL=LOC"});
    verifyAllSizes();
    pass("both, with GPUDirect off");
  }

  // Only what NCCL offers: LL128 can corrupt data where it does not.
  std::set<std::string> verifyEachMethod() {
    std::set<std::string> names;
    for (const uint64_t bytes : options_.sizes()) {
      const tuner::Offer offer = testbed_.offer(Op::kAllReduce, bytes);
      for (int index = 0; index < tuner::kMethods; ++index) {
        const tuner::Method method = tuner::Method::at(index);
        if (!offer.has(method)) continue;
        testbed_.verify({Op::kAllReduce, bytes, tuner::Choice{method}});
        names.insert(nameOf(method));
      }
    }
    return names;
  }

  // Each round has new processes, since two starts of one job differ more than two samples of one start.
  void compareSpeed() {
    print(text("\nTiming stock NCCL and Braid in turn, in {}", counted(options_.rounds, "round")));
    for (const Op op : kOps) {
      findings_.speeds.push_back({op});
      for (const uint64_t bytes : options_.sizes()) findings_.speeds.back().sizes.push_back({bytes});
    }
    for (int round = 0; round < options_.rounds; ++round) {
      timeRound(WorkerConfig::kStock, &measure::SizeComparison::baselineUs);
      if (!testbed_.networkUse().rails.empty())
        throw Error(Fault::kUsage, "which loaded Braid; take away the libnccl-net.so that leads to Braid");
      timeRound(WorkerConfig::kBraid, &measure::SizeComparison::candidateUs);
      findings_.use += testbed_.networkUse();
    }
  }

  void timeRound(WorkerConfig::Network network, std::vector<double> measure::SizeComparison::*side) {
    start(network);
    for (measure::SpeedComparison& speed : findings_.speeds) {
      testbed_.time({speed.op, speed.sizes.back().bytes});  // which opens every channel
      for (measure::SizeComparison& size : speed.sizes)
        (size.*side).push_back(measure::sampleAlone(testbed_, speed.op, size.bytes, kSamplesInRound).us());
    }
  }

  // It only tells the user what to do, and touches no port.
  void checkFailover() {
    const measure::TimedTrial exchange{Op::kAllToAll, options_.sizes().back()};
    const auto deadline = ranks::Clock::now() + std::chrono::seconds(options_.failoverSeconds);
    const auto verifyUntil = [&](const auto& happened) {
      while (ranks::Clock::now() < deadline) {
        testbed_.verify(exchange);
        if (happened(testbed_.networkUse())) return true;
      }
      return false;
    };
    const measure::NetworkUse before = testbed_.networkUse();
    const auto hasFailedOver = [&](const measure::NetworkUse& use) {
      return use.failovers > before.failovers && use.routesDown > before.routesDown;
    };
    print("\n>>> NOW take down one of Braid's ports on one host, but not the one that the launcher uses.");
    findings_.failover = Failover::kNoFault;
    if (!verifyUntil(hasFailedOver)) return;
    testbed_.verify(exchange);
    print(">>> NOW bring it up again.");
    const bool back = verifyUntil([&](const measure::NetworkUse& use) { return use.routesDown <= before.routesDown; });
    testbed_.verify(exchange);
    findings_.failover = back ? Failover::kRecovered : Failover::kNotBack;
  }

  const CheckOptions& options_;
  measure::NcclTestbed& testbed_;
  bool onStock_ = false;
  Findings findings_;
};

}  // namespace

int run(const CheckOptions& options) {
  return measure::runJob("check", options, [&]() -> measure::JobWork {
    env::changesHere({});  // for its notes, and in case the plugin is missing
    return [&options, plot = OutputFile(options.plot)](measure::NcclTestbed& testbed) {
      const Findings findings = CheckSession(options, testbed).run();
      print(formatFindings(findings));
      plot.write(measure::plotSpeedups("Braid's speed, over that of stock NCCL", findings.speeds));
      print(text("The plot is {}.", printable(plot.path().string())));
      return findings.networkIsSound() ? 0 : 1;
    };
  });
}

}  // namespace braid::check
