#include "cli/measure/rank.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cli/env/changes.h"
#include "cli/measure/forcing.h"
#include "cli/measure/network_use.h"
#include "cli/measure/values.h"
#include "cli/ranks/coordinator.h"
#include "cli/shared/installation.h"
#include "common/system.h"
#include "common/text.h"

namespace braid::measure {
namespace {

using ranks::MessageSocket;
using ranks::RankMessage;

constexpr int kFailed = 1;
constexpr int kFailedAndSaidSo = 77;
constexpr auto kPollInterval = std::chrono::milliseconds(10);

// Nothing if rank 0 has gone. A rank may sit out a long stage, so it is rank 0 that keeps the time.
std::optional<WorkerRequest> awaitRequest(MessageSocket& control) {
  while (!control.closed()) {
    if (const std::optional<RankMessage> message = control.receive())
      return codec::decode<WorkerRequest>(message->body);
    ranks::waitFor(control.fd(), POLLIN, std::chrono::hours(1));
  }
  return std::nullopt;
}

// The worker takes over the socket. Every request waits for the last one's answer, so neither process reads ahead.
[[noreturn]] void work(MessageSocket& control, const WorkerRequest& first) {
  try {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto start = codec::decode<WorkerConfig>(first.body);
    prepareEnvironment(start);
    NcclWorker worker(start);
    for (std::optional request = first; request; request = awaitRequest(control)) {
      control.send(RankMessage::kStep, worker.handle(*request));
      if (request->kind == WorkerRequest::kStop) std::exit(0);
    }
  } catch (const std::exception& error) {
    control.send(RankMessage::kFailure, error.what());
  }
  std::_Exit(kFailedAndSaidSo);  // CUDA's exit handlers would wait for a kernel that never ends
}

// Returns whether the worker ended as ordered.
bool watch(pid_t worker, MessageSocket& control) {
  int status = 0;
  while (::waitpid(worker, &status, WNOHANG) == 0) {
    if (ranks::waitFor(control.fd(), POLLRDHUP, kPollInterval)) {
      ::kill(worker, SIGKILL);
      ::waitpid(worker, &status, 0);
      return false;
    }
  }
  if (WIFSIGNALED(status)) {
    control.send(RankMessage::kFailure, text("its worker died: {}", ::strsignal(WTERMSIG(status))));
  } else if (status != 0 && WEXITSTATUS(status) != kFailedAndSaidSo) {
    control.send(RankMessage::kFailure, text("its worker exited with status {}", WEXITSTATUS(status)));
  }
  return status == 0;
}

env::EnvChanges changesFor(int network) {
  const Environment environment = Environment::ofProcess();
  env::EnvChanges changes;
  if (network == WorkerConfig::kStock) {
    changes = env::towardsStock(environment, findPlugin());
    if (!changes.notes.empty()) throw Error(Fault::kUsage, "{}", changes.notes.back());
    return changes;
  }
  if (network == WorkerConfig::kBraid) changes = env::towardsBraid(environment, requirePlugin());
  // The loader has read its path already, so NCCL is given the plugin's.
  if (const auto plugin = findPlugin()) env::carryInNcclVariables(environment, *plugin, changes);
  return changes;
}

std::optional<tuner::Choice> choiceOf(const TrialRequest& run) {
  return run.method < 0 ? std::nullopt : std::optional(tuner::Choice{tuner::Method::at(run.method), run.channels});
}

}  // namespace

using codec::decode;
using codec::encode;

void prepareEnvironment(const WorkerConfig& start) {
  if (start.forcing) {
    ::setenv("NCCL_TUNER_PLUGIN", "STATIC_PLUGIN", 1);  // NCCL's word for the program itself
    // An older profile must not steer the making of a new one. NCCL would fill unset names from nccl.conf.
    for (const char* name : {"BRAID_PROFILE", "NCCL_TUNER_CONFIG_FILE"}) ::setenv(name, "", 1);
  }
  ::setenv("BRAID_COUNTERS", "on", 1);
  ::setenv("BRAID_SUMMARY", "off", 1);
  env::applyToProcess(changesFor(start.network).variables);
  // NCCL 2.28 and 2.29 would forget the net plugin between two communicators.
  ::setenv("NCCL_NET_PLUGIN_REF_COUNT", "1", 0);
  // A profile yields to the user's own variables, and a step of a check does not.
  const bool overrules = start.network != WorkerConfig::kAsSet;
  for (const std::string& variable : start.variables) {
    const size_t equals = variable.find('=');
    ::setenv(variable.substr(0, equals).c_str(), variable.substr(equals + 1).c_str(), overrules ? 1 : 0);
  }
}

NcclWorker::NcclWorker(const WorkerConfig& start)
    : gpu_(start.placeOnHost, start.bufferBytes), nccl_(start.nccl, gpu_), forces_(start.forcing) {}

std::string NcclWorker::handle(const WorkerRequest& request) {
  switch (request.kind) {
    case WorkerRequest::kStart:
      return encode(NcclRelease{nccl_.version(), nccl_.file()});
    case WorkerRequest::kMakeId:
      return nccl_.makeId();
    case WorkerRequest::kJoin:
      return join(decode<JoinRequest>(request.body));
    case WorkerRequest::kOffer:
      return offer(decode<TrialRequest>(request.body));
    case WorkerRequest::kTime:
      return encode(time(decode<TrialRequest>(request.body)).count());
    case WorkerRequest::kLibrarySchedules:
      return encode(librarySchedules(decode<bool>(request.body)));
    case WorkerRequest::kVerify:
      verify(decode<TrialRequest>(request.body));
      return {};
    case WorkerRequest::kRegister:
      nccl_.registerBuffers();
      return {};
    case WorkerRequest::kNetworkUse:
      return encode(NetworkUse::ofThisProcess());
    default:
      if (collectives_) std::exchange(collectives_, nullptr)->close();
      nccl_.leave();
      return {};
  }
}

std::string NcclWorker::join(const JoinRequest& joining) {
  forcing() = {};
  connected_.clear();
  warmedUp_.clear();
  nccl_.join(joining.id, joining.rank, joining.ranks);
  const std::optional<tuner::Layout> layout = forces_ ? forcing().layout : tuner::Layout{joining.ranks};
  if (!layout) throw Error(Fault::kUsage, "NCCL did not take braid as its tuner; NCCL_DEBUG=INFO tells why");
  return encode(std::vector{layout->ranks, layout->domains, layout->fewest, layout->most});
}

std::string NcclWorker::offer(const TrialRequest& run) {
  time(run);
  std::vector<uint32_t> bits;
  for (const float us : forcing().offer.us) bits.push_back(std::bit_cast<uint32_t>(us));
  return encode(bits);
}

// A driver that cannot run the library is no reason to leave NCCL's own algorithms unmeasured.
LibrarySchedules NcclWorker::librarySchedules(bool start) {
  forcing().choice.reset();
  try {
    CollectiveLibrary::load();
    if (!start) return {};
    collectives_ = std::make_unique<CollectiveLibrary>(nccl_, gpu_);
    return {collectives_->librarySchedules()};
  } catch (const Error& error) {
    return {.error = error.what()};
  }
}

void NcclWorker::enqueue(const TrialRequest& run) const {
  if (run.schedule.empty()) return nccl_.enqueue(static_cast<tuner::Op>(run.op), run.bytes);
  collectives_->enqueue(run.schedule, nccl_.floatsEach(run.bytes));
}

std::chrono::nanoseconds NcclWorker::time(const TrialRequest& run) {
  const std::optional<tuner::Choice> choice = choiceOf(run);
  // NCCL connects for a method when it first runs.
  forcing().choice = choice;
  const bool isNew = run.schedule.empty() ? connected_.emplace(run.op, run.method).second
                                          : warmedUp_.emplace(run.schedule, run.bytes).second;
  if (isNew) enqueue(run);
  // The ranks leave this together, however far apart their requests came.
  forcing().choice.reset();
  nccl_.enqueue(tuner::Op::kAllReduce, 0);

  forcing().choice = choice;
  forcing().offer = {};
  const auto enqueueAll = [&] {
    for (int i = 0; i < run.iterations; ++i) enqueue(run);
  };
  return gpu_.time(enqueueAll, [&] { nccl_.checkHealth(); });
}

void NcclWorker::verify(const TrialRequest& run) {
  const auto op = static_cast<tuner::Op>(run.op);
  const CheckedValues values{nccl_.rank(), nccl_.ranks(), ++verified_};
  std::vector<uint32_t> words(nccl_.elementsOf(op, run.bytes));
  values.fill(words);
  gpu_.writeInput(words);
  forcing().choice = choiceOf(run);
  gpu_.time([&] { nccl_.enqueue(op, run.bytes, kUint32); }, [&] { nccl_.checkHealth(); });
  gpu_.readOutput(words);
  values.verify(op, words);
}

int serve(Descriptor socket, ranks::Clock::duration timeout) {
  std::signal(SIGCHLD, SIG_DFL);  // if a launcher ignores it, a worker leaves no status
  MessageSocket control(std::move(socket), timeout);
  ranks::sendHello(control, hostName());
  while (const std::optional<WorkerRequest> request = awaitRequest(control)) {
    if (request->kind == WorkerRequest::kExit) return 0;
    const pid_t worker = ::fork();
    if (worker < 0) throwErrno("start a worker");
    if (worker == 0) work(control, *request);
    if (!watch(worker, control)) break;
  }
  // A launcher kills the job when the first rank fails, so let rank 0 report first.
  ranks::waitFor(control.fd(), POLLRDHUP, timeout);
  return kFailed;
}

}  // namespace braid::measure
