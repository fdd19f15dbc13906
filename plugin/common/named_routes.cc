#include "common/named_routes.h"

#include <algorithm>
#include <charconv>

#include "common/error.h"

namespace braid {
namespace {

int parseBounded(std::string_view what, std::string_view value, int least, int most) {
  const auto number = parseInteger(value);
  if (!number || *number < least || *number > most) {
    throw Error(Fault::kUsage, "{} is '{}'; use a whole number from {} to {}", what, value, least, most);
  }
  return static_cast<int>(*number);
}

double parseWeight(std::string_view value) {
  double weight = -1;
  const char* end = value.data() + value.size();
  const bool whole = std::from_chars(value.data(), end, weight).ptr == end;
  const bool inRange = weight == 0 || (weight >= 1e-3 && weight <= 1e6);
  if (!whole || !inRange) throw Error(Fault::kUsage, "weight is '{}'; use 0, or a number from 0.001 to 1e6", value);
  return weight;
}

void parseName(std::string_view name, NamedRoute& route) {
  if (name.find('=') != std::string_view::npos) {
    throw Error(Fault::kUsage, "'{}' follows no device, interface or address; a comma starts a new route", name);
  }
  route.address = Address::parse(name);
  if (route.address) return;
  const size_t colon = name.find(':');
  route.device = name.substr(0, colon);
  if (colon != std::string_view::npos) route.port = parseBounded("the port", name.substr(colon + 1), 1, 255);
}

void parseOption(std::string_view option, NamedRoute& route) {
  const size_t equals = option.find('=');
  const std::string key = lowercase(option.substr(0, equals));
  const std::string_view value = equals == std::string_view::npos ? "" : option.substr(equals + 1);
  if (key == "weight") {
    route.weight = parseWeight(value);
  } else if (key == "lanes") {
    route.lanes = parseBounded("lanes", value, 1, kMaxLanesPerRoute);
  } else if (key == "gid") {
    route.gidIndex = parseBounded("gid", value, 0, 255);
  } else if (key == "address") {
    route.address = Address::parse(value);
    if (!route.address) throw Error(Fault::kUsage, "address is '{}'; use an IPv4 or IPv6 address, or a GID", value);
  } else {
    throw Error(Fault::kUsage, "'{}' is none of gid=, address=, weight= and lanes=; put commas between routes", option);
  }
}

}  // namespace

std::vector<NamedRoute> parseNamedRoutes(std::string_view value) {
  std::vector<NamedRoute> routes;
  for (const std::string_view entry : split(value, ",;\n")) {
    const auto words = split(entry, " \t");
    NamedRoute& route = routes.emplace_back();
    route.entry = entry;
    parseName(words.front(), route);
    for (size_t i = 1; i < words.size(); ++i) parseOption(words[i], route);
  }
  const auto count = [&](auto test) { return static_cast<size_t>(std::count_if(routes.begin(), routes.end(), test)); };
  const size_t weighted = count([](const NamedRoute& route) { return route.weight.has_value(); });
  if (weighted != 0 && weighted != routes.size()) {
    throw Error(Fault::kUsage, "only some routes have a weight; give one to all, or to none");
  }
  if (weighted != 0 && count([](const NamedRoute& route) { return route.weight == 0.0; }) == weighted) {
    throw Error(Fault::kUsage, "every weight is 0; give at least one route more");
  }
  return routes;
}

}  // namespace braid
