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
  writer.putText(kernel);
  writer.put(process);
  putChoice(writer, forbidsTcp);
  writer.put(eagerBytes);
  writer.put(extraLanes);
  putChoice(writer, lanesWereSet);
  writer.put(static_cast<uint32_t>(endpoints.size()));
  for (const EndpointInfo& endpoint : endpoints) putEndpoint(writer, endpoint);
}

Introduction Introduction::read(Reader& reader) {
  Introduction introduction;
  introduction.host = reader.getText();
  introduction.kernel = reader.getText();
  introduction.process = reader.get<uint64_t>();
  introduction.forbidsTcp = getChoice(reader, true, "a transport");
  introduction.eagerBytes = reader.getBetween(0, kMaxEagerBytes, "the eager limit");
  introduction.extraLanes = reader.getBetween(0, kMaxLanes - 1, "the number of extra lanes");
  introduction.lanesWereSet = getChoice(reader, true, "a choice of lanes");
  introduction.endpoints.resize(reader.getBetween(1, kMaxEndpoints, "the number of endpoints"));
  for (EndpointInfo& endpoint : introduction.endpoints) endpoint = getEndpoint(reader);
  return introduction;
}

void VerbsOffer::write(Writer& writer) const {
  putChoice(writer, serviceLevel);
  writer.put(trafficClass);
  writer.put(flowLabel);
  writer.put(static_cast<uint32_t>(routes.size()));
  for (const Route& route : routes) {
    writer.put(route.ticket);
    writer.put(route.pair);
    writer.putList(route.lanes);
  }
}

VerbsOffer VerbsOffer::read(Reader& reader) {
  VerbsOffer offer;
  offer.serviceLevel = getChoice<uint8_t>(reader, 15, "a service level");
  offer.trafficClass = reader.get<uint8_t>();
  offer.flowLabel = reader.getBetween(0, verbs::kMaxFlowLabel, "a flow label");
  offer.routes.resize(reader.getBetween(1, kMaxRoutes, "the number of routes"));
  for (Route& route : offer.routes) {
    route.ticket = reader.getBetween(1, kMaxTicket, "a ticket");
    route.pair = reader.get<Pair>();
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
  answer.routes.resize(reader.getBetween(1, kMaxRoutes, "the number of routes"));
  for (Route& route : answer.routes) {
    route.lanes = reader.getList<verbs::QueuePairInfo>(0, kMaxLanesPerRoute, "the number of lanes");
    route.scratch = reader.get<verbs::RemoteAddress>();
    route.failure = Refusal::read(reader);
  }
  return answer;
}

void Commit::write(Writer& writer) const {
  putChoice(writer, ring.has_value());
  if (ring) writer.put(*ring);
  writer.put(static_cast<uint32_t>(routes.size()));
  for (const auto& tickets : routes) writer.putList(tickets);
  writer.putList(standby);
}

Commit Commit::read(Reader& reader) {
  Commit commit;
  if (getChoice(reader, true, "a transport")) commit.ring = reader.get<verbs::RemoteAddress>();
  commit.routes.resize(reader.getBetween(1, kMaxRoutes, "the number of routes"));
  for (auto& tickets : commit.routes) {
    tickets = reader.getList<Ticket>(1, commit.ring ? 1 : kMaxLanesPerRoute, "the number of tickets");
  }
  commit.standby = reader.getList<Pair>(0, kMaxRoutes - commit.routes.size(), "the number of routes on standby");
  return commit;
}

void Extension::write(Writer& writer) const {
  writer.put(route);
  writer.put(lane);
}

Extension Extension::read(Reader& reader) {
  return {reader.getBetween(0, kMaxRoutes - 1, "a route"), reader.getBetween(0, kMaxLanesPerRoute - 1, "a lane")};
}

}  // namespace braid
