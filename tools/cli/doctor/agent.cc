#include "cli/doctor/agent.h"

#include "cli/doctor/checks.h"
#include "common/codec.h"
#include "common/system.h"

namespace braid::doctor {
namespace {

std::string examineNetwork(const DoctorOptions& options) {
  NetworkFacts facts{.known = true};
  applyNcclConf(facts.findings);
  checkRails(checkSettings(Environment::ofProcess(), facts), options, facts);
  checkLimits(facts);
  return codec::encode(facts);
}

std::string examineSoftware(const DoctorOptions& options) {
  Findings saidElsewhere;
  applyNcclConf(saidElsewhere);
  const Environment environment = Environment::ofProcess();
  SoftwareFacts facts;
  checkNccl(environment, options, checkPlugin(environment, facts), facts);
  return codec::encode(facts);
}

}  // namespace

std::string RankAgent::handle(const DoctorRequest& request) {
  const Deadline deadline = ranks::Clock::now() + std::chrono::milliseconds(request.limitMs);
  if (request.kind == DoctorRequest::kExamine) return codec::encode(examine(deadline));
  if (request.kind == DoctorRequest::kProbe) return codec::encode(probe(request.steps, deadline));
  probes_.clear();
  return {};
}

RankFacts RankAgent::examine(Deadline deadline) {
  Subprocess network([this](const std::string&) { return examineNetwork(options_); });
  Subprocess software([this](const std::string&) { return examineSoftware(options_); });
  network.ask();
  software.ask();

  RankFacts facts{options_.name.empty() ? hostName() : options_.name,
                  readLine("/proc/sys/kernel/random/boot_id").value_or("")};
  if (const Reply reply = network.await(deadline); reply.ok) {
    facts.network = codec::decode<NetworkFacts>(reply.body);
  } else {
    facts.network.findings.addHere(Grade::kError, "check-failed", "", "the check of the rails failed: " + reply.body,
                                   "look in `dmesg` for a stuck driver or file system, or raise --timeout");
  }
  if (const Reply reply = software.await(deadline); reply.ok) {
    facts.software = codec::decode<SoftwareFacts>(reply.body);
  } else {
    facts.software.findings.addHere(Grade::kWarning, "check-failed", "",
                                    "the check of the plugin and of NCCL failed: " + reply.body,
                                    "look for a stuck file system in PATH or LD_LIBRARY_PATH, or raise --timeout");
  }
  // The plugin only repeats what has been found already.
  const auto stopsBraid = [](const Finding& one) { return one.code == "cannot-start" || one.code == "setting-bad"; };
  if (std::any_of(facts.network.findings.all.begin(), facts.network.findings.all.end(), stopsBraid)) {
    std::erase_if(facts.software.findings.all, stopsBraid);
  }
  settings_ = facts.network.settings;
  return facts;
}

std::vector<Reply> RankAgent::probe(const std::vector<ProbeStep>& steps, Deadline deadline) {
  for (const ProbeStep& step : steps) {
    if (step.kind == ProbeStep::kListen) probes_.try_emplace(step.probe, makeProber(settings_, options_));
    probes_.at(step.probe).ask(codec::encode(step));
  }
  std::vector<Reply> replies;
  replies.reserve(steps.size());
  for (const ProbeStep& step : steps) replies.push_back(probes_.at(step.probe).await(deadline));
  return replies;
}

std::vector<std::optional<std::string>> askAgents(ranks::Coordinator& coordinator, RankAgent& own,
                                                  const std::vector<DoctorRequest>& requests) {
  const Deadline deadline = ranks::Clock::now() + std::chrono::milliseconds(requests.front().limitMs) + kAnswerGrace;
  // A failed rank must not give up on rank 0, because its exit would make a launcher end the job before the report.
  const DoctorRequest idle{.kind = DoctorRequest::kRelease, .limitMs = requests.front().limitMs};
  for (int rank = 1; rank < coordinator.size(); ++rank) {
    coordinator.send(rank, codec::encode(coordinator.failureOf(rank) ? idle : requests[rank]));
  }
  std::string ownAnswer = own.handle(requests.front());
  std::vector<std::optional<std::string>> answers = coordinator.gatherSurvivors(deadline);
  answers.front() = std::move(ownAnswer);
  return answers;
}

int serveCoordinator(Descriptor socket, const DoctorOptions& options) {
  ranks::MessageSocket control(std::move(socket), options.timeout + kAnswerGrace);
  ranks::sendHello(control, options.name.empty() ? hostName() : options.name);
  RankAgent agent(options);
  // Rank 0 has a request for every rank at every step, so silence means that it is stuck.
  for (std::chrono::milliseconds limit = options.timeout;;) {
    const Reply message = awaitReply(control, ranks::Clock::now() + limit + 3 * kAnswerGrace);
    if (!message.ok) throw Error(Fault::kRemote, "rank 0 is lost: {}; see what it has printed", message.body);
    const auto request = codec::decode<DoctorRequest>(message.body);
    if (request.kind == DoctorRequest::kExit) return request.status;
    limit = std::chrono::milliseconds(request.limitMs);
    try {
      control.send(ranks::RankMessage::kStep, agent.handle(request));
    } catch (const std::exception& error) {
      control.send(ranks::RankMessage::kFailure, error.what());
    }
  }
}

}  // namespace braid::doctor
