#include "tuner/choice.h"

#include <limits>
#include <span>

#include "common/error.h"

namespace braid::tuner {
namespace {

constexpr std::array<std::string_view, kOps> kOpNames{"broadcast",     "reduce",    "allgather",
                                                      "reducescatter", "allreduce", "alltoall"};
constexpr std::array<std::string_view, kAlgorithms> kAlgorithmNames{
    "tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"};
constexpr std::array<std::string_view, kProtocols> kProtocolNames{"ll", "ll128", "simple"};

std::string bareName(std::string_view name) {
  std::string bare = lowercase(name);
  std::erase_if(bare, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  return bare;
}

template <typename Enum>
Enum parseName(std::string_view name, std::span<const std::string_view> names, std::string_view what) {
  std::string allowed;
  for (size_t i = 0; i < names.size(); ++i) {
    if (bareName(name) == bareName(names[i])) return static_cast<Enum>(i);
    appendItem(allowed, names[i]);
  }
  throw Error(Fault::kUsage, "'{}' is not {}; use one of {}", name, what, allowed);
}

}  // namespace

bool exists(Op op, Method method) {
  const bool simple = method.protocol == Protocol::kSimple;
  const bool scatters = op == Op::kAllGather || op == Op::kReduceScatter;
  switch (method.algorithm) {
    case Algorithm::kRing:
      return op != Op::kAllToAll;
    case Algorithm::kTree:
      return op == Op::kAllReduce;
    case Algorithm::kCollNetChain:
    case Algorithm::kNvlsTree:
      return simple && op == Op::kAllReduce;
    case Algorithm::kPat:
      return simple && scatters;
    default:
      return simple && (scatters || op == Op::kAllReduce);
  }
}

void Offer::rank() {
  float lowest = std::numeric_limits<float>::max();
  int best = -1;
  for (int i = 0; i < kMethods; ++i) {
    if (!(us[i] >= 0 && us[i] < lowest)) continue;
    lowest = us[i];
    best = i;
  }
  if (best >= 0) favourite = Method::at(best);
}

std::string_view nameOf(Op op) { return kOpNames[static_cast<size_t>(op)]; }
std::string_view nameOf(Algorithm algorithm) { return kAlgorithmNames[static_cast<size_t>(algorithm)]; }
std::string_view nameOf(Protocol protocol) { return kProtocolNames[static_cast<size_t>(protocol)]; }
std::string nameOf(Method method) { return text("{}/{}", nameOf(method.algorithm), nameOf(method.protocol)); }

std::string nameOf(Choice choice) {
  if (choice.channels == 0) return nameOf(choice.method);
  return text("{} on {} channel{}", nameOf(choice.method), choice.channels, choice.channels == 1 ? "" : "s");
}

Op parseOp(std::string_view name) { return parseName<Op>(name, kOpNames, "a collective"); }
Algorithm parseAlgorithm(std::string_view name) { return parseName<Algorithm>(name, kAlgorithmNames, "an algorithm"); }
Protocol parseProtocol(std::string_view name) { return parseName<Protocol>(name, kProtocolNames, "a protocol"); }

}  // namespace braid::tuner
