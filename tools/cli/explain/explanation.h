// `braid explain`: what the tuner would make of one collective, worked out with no GPU.
#pragma once

#include "tuner/curve.h"
#include "tuner/tuner.h"

namespace braid::explain {

struct ExplainQuery {
  int ranks = 0;
  std::optional<int> nodes;  // NCCL's; unset: the ranks fill one partition after another
  tuner::Op op = tuner::Op::kAllReduce;
  size_t bytes = 0;
};

struct PricedMethod {
  std::string name;
  std::optional<tuner::Method> method;  // unset if the price holds for any protocol
  tuner::Estimate estimate;
  std::optional<tuner::Curve> curve;
  tuner::Work work{};
};

// What the collective library would run for an all-to-all.
struct LibraryChoice {
  struct Option {
    std::string name;
    std::optional<tuner::Estimate> estimate;
  };

  std::string name;
  std::string reason;
  std::vector<Option> options;
};

struct Explanation {
  ExplainQuery query;
  std::string tuning;      // as the log describes it
  std::string pricedWith;  // the profile's name
  std::string source;
  bool measured = false;
  tuner::Layout layout;
  tuner::Shape shape;
  std::vector<PricedMethod> candidates;  // cheapest first
  std::optional<tuner::Choice> winner;   // unset: NCCL's own choice
  std::string reason;
  std::optional<LibraryChoice> library;
};

Explanation explain(const tuner::Tuning& tuning, const ExplainQuery& query);
LibraryChoice explainLibrary(const Environment& environment, const Explanation& explanation);

std::string formatText(const Explanation& explanation);
std::string formatJson(const Explanation& explanation);

}  // namespace braid::explain
