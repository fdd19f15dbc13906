#include "handshake/messages.h"

namespace braid {
namespace {

constexpr uint32_t kMaxEndpoints = 1024;

template <typename Choice>
void putChoice(Writer& writer, Choice choice) {
  writer.put(static_cast<uint32_t>(choice));
}

template <typename Choice>
Choice getChoice(Reader& reader, Choice last, const char* what) {
  return static_cast<Choice>(reader.getBetween(0, static_cast<uint32_t>(last), what));
}

void putEndpoint(Writer& writer, const EndpointInfo& endpoint) {
  writer.putText(endpoint.name);
  putChoice(writer, endpoint.link);
  writer.put(endpoint.subnet.address);
  putChoice(writer, endpoint.subnet.prefix);
  putChoice(writer, endpoint.role);
  putChoice(writer, endpoint.far);
  putChoice(writer, endpoint.down);
  writer.put(endpoint.port);
  writer.put(endpoint.lid);
  putChoice(writer, endpoint.mtu);
}

EndpointInfo getEndpoint(Reader& reader) {
  EndpointInfo endpoint;
  endpoint.name = reader.getText();
  endpoint.link = getChoice(reader, Link::kRoce, "a link layer");
  endpoint.subnet.address = reader.get<Address>();
  endpoint.subnet.prefix = getChoice<uint8_t>(reader, 128, "a prefix length");
  endpoint.role = getChoice(reader, Role::kLastResort, "a role");
  endpoint.far = getChoice(reader, true, "a distance");
  endpoint.down = getChoice(reader, true, "a link state");
  endpoint.port = reader.get<uint16_t>();
  endpoint.lid = reader.get<uint16_t>();
  endpoint.mtu = reader.getBetween(endpoint.link == Link::kIp ? 0 : IBV_MTU_256, IBV_MTU_4096, "an MTU");
  return endpoint;
}

}  // namespace

void Refusal::write(Writer& writer) const {
  putChoice(writer, fault);
  writer.putText(reason);
}

Refusal Refusal::read(Reader& reader) { return {getChoice(reader, Fault::kRemote, "a fault"), reader.getText()}; }

void Introduction::write(Writer& writer) const {
  writer.putText(host);
  writer.put(process);
  putChoice(writer, forbidsTcp);
  writer.put(eagerBytes);
  writer.put(extraLanes);
  putChoice(writer, lanesWereSet);
  writer.put(static_cast<uint32_t>(endpoints.size()));
  for (const EndpointInfo& endpoint : endpoints) putEndpoint(writer, endpoint);
  writer.putText(tunerDigest);
  writer.put(pid);
  writer.put(rank);
  writer.put(connection);
}

Introduction Introduction::read(Reader& reader) {
  Introduction introduction;
  introduction.host = reader.getText();
  introduction.process = reader.get<uint64_t>();
  introduction.forbidsTcp = getChoice(reader, true, "a transport");
  introduction.eagerBytes = reader.getBetween(0, kMaxEagerBytes, "the eager limit");
  introduction.extraLanes = reader.getBetween(0, kMaxLanes - 1, "the number of extra lanes");
  introduction.lanesWereSet = getChoice(reader, true, "a choice of lanes");
  introduction.endpoints.resize(reader.getBetween(1, kMaxEndpoints, "the number of endpoints"));
  for (EndpointInfo& endpoint : introduction.endpoints) endpoint = getEndpoint(reader);
  introduction.tunerDigest = reader.getText();
  introduction.pid = reader.get<int32_t>();
  introduction.rank = reader.get<int32_t>();
  introduction.connection = reader.get<uint64_t>();
  return introduction;
}

watch::Identity Introduction::identity() const {
  watch::Identity identity{process, pid, rank};
  identity.host.set(host);
  return identity;
}

void VerbsOffer::write(Writer& writer) const {
  putChoice(writer, serviceLevel);
  writer.put(trafficClass);
  writer.put(flowLabel);
  writer.put(static_cast<uint32_t>(routes.size()));
  for (const Route& route : routes) {
    writer.put(route.ticket);
    writer.put(route.pair);
    writer.put(route.ring);
    writer.putList(route.lanes);
  }
}

VerbsOffer VerbsOffer::read(Reader& reader) {
  VerbsOffer offer;
  offer.serviceLevel = getChoice<uint8_t>(reader, 15, "a service level");
  offer.trafficClass = reader.get<uint8_t>();
  offer.flowLabel = reader.getBetween(0, verbs::kMaxFlowLabel, "a flow label");
  offer.routes.resize(reader.getBetween(1, kMaxMainRoutes, "the number of routes"));
  for (Route& route : offer.routes) {
    route.ticket = reader.getBetween(1, kMaxTicket, "a ticket");
    route.pair = reader.get<Pair>();
    route.ring = reader.get<verbs::RemoteAddress>();
    route.lanes = reader.getList<verbs::QueuePairInfo>(1, kMaxLanesPerRoute, "the number of lanes");
  }
  return offer;
}

void VerbsAnswer::write(Writer& writer) const {
  writer.put(static_cast<uint32_t>(routes.size()));
  for (const Route& route : routes) {
    writer.putList(route.lanes);
    writer.put(route.scratch);
    route.failure.write(writer);
  }
}

VerbsAnswer VerbsAnswer::read(Reader& reader) {
  VerbsAnswer answer;
  answer.routes.resize(reader.getBetween(1, kMaxMainRoutes, "the number of routes"));
  for (Route& route : answer.routes) {
    route.lanes = reader.getList<verbs::QueuePairInfo>(0, kMaxLanesPerRoute, "the number of lanes");
    route.scratch = reader.get<verbs::RemoteAddress>();
    route.failure = Refusal::read(reader);
  }
  return answer;
}

void Commit::write(Writer& writer) const {
  putChoice(writer, verbs);
  writer.put(static_cast<uint32_t>(routes.size()));
  for (const Route& route : routes) {
    writer.put(route.pair);
    writer.putList(route.tickets);
  }
  writer.putList(lastResort);
  writer.put(expressRoute);
}

Commit Commit::read(Reader& reader) {
  Commit commit;
  commit.verbs = getChoice(reader, true, "a transport");
  commit.routes.resize(reader.getBetween(1, commit.verbs ? kMaxMainRoutes : kMaxRoutes, "the number of routes"));
  for (Route& route : commit.routes) {
    route.pair = reader.get<Pair>();
    route.tickets = reader.getList<Ticket>(0, commit.verbs ? 1 : kMaxLanesPerRoute, "the number of tickets");
  }
  commit.lastResort = reader.getList<Pair>(0, commit.verbs ? kMaxLastResortRoutes : 0, "the number of last resorts");
  commit.expressRoute = reader.getBetween(0, commit.routes.size() - 1, "a route");
  return commit;
}

void Extension::write(Writer& writer) const {
  writer.put(place);
  putChoice(writer, vital);
}

Extension Extension::read(Reader& reader) {
  return {{reader.getBetween(0, kMaxRoutes - 1, "a route"), reader.getBetween(0, kSidePlace, "a lane"),
           reader.get<Generation>()},
          getChoice(reader, true, "a need")};
}

void Knock::write(Writer& writer) const { writer.putList(notes); }

Knock Knock::read(Reader& reader) { return {reader.getList<uint32_t>(0, kMaxRoutes, "the number of notes")}; }

}  // namespace braid
