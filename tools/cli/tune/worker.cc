#include "cli/tune/worker.h"

#include <bit>
#include <cstdlib>
#include <utility>

#include "cli/shared/installation.h"
#include "cli/tune/forcing.h"
#include "common/text.h"

namespace braid::tune {

using codec::decode;
using codec::encode;

void adopt(const Start& start) {
  ::setenv("NCCL_TUNER_PLUGIN", "STATIC_PLUGIN", 1);  // NCCL's word for the program itself
  // NCCL 2.28 and 2.29 would forget the net plugin between two communicators.
  ::setenv("NCCL_NET_PLUGIN_REF_COUNT", "1", 0);
  // NCCL would silently measure its own network if the plugin is not on the loader's path.
  const char* const network = std::getenv("NCCL_NET_PLUGIN");
  if (network != nullptr && trim(network) == "braid" && !loaderFinds(kPluginFile)) {
    ::setenv("NCCL_NET_PLUGIN", pluginToLoad().c_str(), 1);
  }
  // An older profile must not steer the making of a new one. NCCL would fill unset names from nccl.conf.
  for (const char* name : {"BRAID_PROFILE", "NCCL_TUNER_CONFIG_FILE"}) ::setenv(name, "", 1);
  for (const std::string& variable : start.variables) {
    const size_t equals = variable.find('=');
    ::setenv(variable.substr(0, equals).c_str(), variable.substr(equals + 1).c_str(), 0);
  }
}

Worker::Worker(const Start& start) : gpu_(start.placeOnHost, start.bufferBytes), nccl_(start.nccl, gpu_) {}

std::string Worker::obey(const Order& order) {
  switch (order.kind) {
    case Order::kStart:
      return encode(nccl_.version());
    case Order::kMakeId:
      return nccl_.makeId();
    case Order::kJoin:
      return join(decode<Seat>(order.body));
    case Order::kOffer:
      return offer(decode<Run>(order.body));
    case Order::kTime:
      return encode(time(decode<Run>(order.body)).count());
    case Order::kContenders:
      return encode(contenders(decode<bool>(order.body)));
    default:
      if (collectives_) std::exchange(collectives_, nullptr)->close();
      nccl_.leave();
      return {};
  }
}

std::string Worker::join(const Seat& seat) {
  forcing() = {};
  connected_.clear();
  rehearsed_.clear();
  nccl_.join(seat.id, seat.rank, seat.ranks);
  const std::optional<tuner::Layout> layout = forcing().layout;
  if (!layout) throw Error(Fault::kUsage, "NCCL did not take braid as its tuner; NCCL_DEBUG=INFO tells why");
  return encode(std::vector{layout->ranks, layout->domains, layout->fewest, layout->most});
}

std::string Worker::offer(const Run& run) {
  time(run);
  std::vector<uint32_t> bits;
  for (const float us : forcing().offer.us) bits.push_back(std::bit_cast<uint32_t>(us));
  return encode(bits);
}

// A driver that cannot run the library is no reason to leave NCCL's own algorithms unmeasured.
Contenders Worker::contenders(bool start) {
  forcing().choice.reset();
  try {
    Collectives::load();
    if (!start) return {};
    collectives_ = std::make_unique<Collectives>(nccl_, gpu_);
    return {collectives_->contenders()};
  } catch (const Error& error) {
    return {.obstacle = error.what()};
  }
}

void Worker::enqueue(const Run& run) const {
  if (run.schedule.empty()) return nccl_.enqueue(static_cast<tuner::Op>(run.op), run.bytes);
  collectives_->enqueue(run.schedule, nccl_.floatsEach(run.bytes));
}

std::chrono::nanoseconds Worker::time(const Run& run) {
  std::optional<tuner::Choice> choice;
  if (run.method >= 0) choice = {tuner::Method::at(run.method), run.channels};

  // NCCL connects for a method when it first runs.
  forcing().choice = choice;
  const bool isNew = run.schedule.empty() ? connected_.emplace(run.op, run.method).second
                                          : rehearsed_.emplace(run.schedule, run.bytes).second;
  if (isNew) enqueue(run);
  // The ranks leave this together, however far apart their orders came.
  forcing().choice.reset();
  nccl_.enqueue(tuner::Op::kAllReduce, 0);

  forcing().choice = choice;
  forcing().offer = {};
  const auto enqueueAll = [&] {
    for (int i = 0; i < run.iterations; ++i) enqueue(run);
  };
  return gpu_.time(enqueueAll, [&] { nccl_.checkHealth(); });
}

}  // namespace braid::tune
