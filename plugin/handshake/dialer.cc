#include "handshake/dialer.h"

#include "handshake/differences.h"
#include "handshake/lane_counts.h"
#include "handshake/route_search.h"

namespace braid {
namespace {

void agreeOnTcp(const Call& call, const std::string& reason) {
  const bool forbidden = call.mine.forbidsTcp || call.theirs.forbidsTcp;
  if (forbidden) {
    throw Error(call.mine.hasRdma() && call.theirs.hasRdma() ? Fault::kRemote : Fault::kUsage,
                "BRAID_TRANSPORT=verbs on {} forbids TCP, and {}",
                (call.mine.forbidsTcp ? call.mine : call.theirs).host, reason);
  }
  if (!call.mine.hasRdma() && !call.theirs.hasRdma()) return;
  call.services.log.warnOnce(
      text("{} sends to {} over TCP, which is much slower, because {}", call.mine.host, call.theirs.host, reason));
}

Task<Established<SendLanes>> negotiate(Call& call) {
  if (call.mine.hasRdma() && call.theirs.hasRdma()) {
    const auto verbs = searchVerbs(call);
    const bool found = co_await verbs->run();
    if (found) co_return co_await verbs->commit();
    const std::string& failures = verbs->failures();
    agreeOnTcp(call, failures.empty() ? describeIncompatiblePorts(call.mine, call.theirs)
                                      : "no RDMA route works: " + failures);
  } else if (call.mine.hasRdma()) {
    agreeOnTcp(call, call.theirs.host + " has no RDMA; `braid doctor` there says why");
  } else {
    agreeOnTcp(call,
               text("{} has no RDMA: {}; `braid doctor` says more", call.mine.host, call.services.host.whyNoRdma()));
  }
  const auto tcp = searchTcp(call);
  co_await tcp->run();
  co_return co_await tcp->commit();
}

Task<> converse(Services& services, Handle handle, Introduction mine, int trafficClass,
                std::shared_ptr<Dialing> outcome) {
  std::optional<Channel> channel;
  Introduction theirs;
  theirs.host = handle.addresses.front().toString();
  try {
    FirstStream first = co_await reach(services, handle);
    channel.emplace(services.loop, std::move(first.socket));
    wishForLanes(services, mine);
    co_await channel->send(mine);
    theirs = co_await channel->receive<Introduction>();
    services.shareCores();
    Call call{services, *channel, first, handle.secret, mine, theirs, trafficClass};
    Established<SendLanes> established = co_await negotiate(call);
    outcome->succeed(std::move(established));
  } catch (const std::exception& caught) {
    const Error error = Error::from(caught);
    if (channel) channel->refuse(error);
    outcome->fail(error.within("connecting to " + theirs.host));
  }
}

}  // namespace

std::shared_ptr<Dialing> dial(Services& services, const Handle& handle, const Introduction& mine, int trafficClass) {
  auto outcome = std::make_shared<Dialing>();
  services.loop.spawn([=, &services] { return converse(services, handle, mine, trafficClass, outcome); });
  return outcome;
}

}  // namespace braid
