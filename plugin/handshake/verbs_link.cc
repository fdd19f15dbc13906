#include "handshake/verbs_link.h"

namespace braid {

Task<std::unique_ptr<verbs::Bundle>> answerRoute(Services& services, verbs::Bundle::Spec spec, const VerbsOffer& offer,
                                                 const VerbsOffer::Route& route, uint32_t first, Duration patience,
                                                 VerbsAnswer::Route& answer) {
  const int advertClass = services.nccl.advertTrafficClass;
  spec.path.serviceLevel = offer.serviceLevel;
  spec.path.trafficClass = advertClass >= 0 ? advertClass : offer.trafficClass;
  spec.path.flowLabel = offer.flowLabel;
  const bool needsFlush =
      first == 0 && !spec.far && services.host.hasGpuDirect(services.host.endpoints()[route.pair.remote].rail);
  std::unique_ptr<verbs::Bundle> bundle;
  const std::function<void()> connect = [&] {
    bundle = std::make_unique<verbs::Bundle>(End::kReceiver, spec, route.lanes.size(), services.nccl, first);
    bundle->setPeerRing(route.ring);
    bundle->connect(route.lanes, patience);
    if (needsFlush) bundle->addLoopback(patience);
  };
  try {
    if (!services.host.stateOf(route.pair.remote).up) throw Error(Fault::kRemote, "its link is down");
    co_await services.loop.offload(connect);
    answer.lanes = bundle->info();
    answer.scratch = bundle->nic().scratch();
  } catch (const Error& error) {
    answer.failure = {error.fault(), error.what()};
    bundle.reset();
  }
  co_return bundle;
}

Task<> proveRoute(Services& services, verbs::Bundle& bundle, const VerbsAnswer::Route& answer, Duration retryTime,
                  Duration probeTime, const Time& patience) {
  using namespace std::chrono_literals;
  EventLoop& loop = services.loop;
  if (answer.lanes.empty()) throw Error(answer.failure.fault, "the peer says: {}", answer.failure.reason);
  const std::function<void()> connect = [&] { bundle.connect(answer.lanes, retryTime); };
  co_await loop.offload(connect);
  bundle.probe(answer.scratch);
  const Time deadline = loop.now() + probeTime;
  for (Duration pause = 50us; !bundle.probed(); pause = std::min<Duration>(2 * pause, 10ms)) {
    if (loop.now() >= std::max(deadline, patience)) {
      throw Error(Fault::kRemote,
                  "the queue pairs came up but a probe got no answer; check the link, the GIDs and the switches' MTU");
    }
    co_await loop.sleep(pause);
  }
}

}  // namespace braid
