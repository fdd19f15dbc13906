#include "cli/explain/explanation.h"
#include "collectives/schedule/selector.h"

namespace braid::explain {

LibraryChoice explainLibrary(const Environment& environment, const Explanation& explanation) {
  const collective::Policy policy = collective::Policy::read(environment);
  const int ranks = explanation.shape.ranks;
  const std::optional<int> runs = policy.tuning.partitionSize;
  std::vector<uint64_t> keys(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    keys[rank] = runs                      ? rank / *runs
                 : explanation.query.nodes ? rank * explanation.layout.domains / ranks
                                           : rank / explanation.layout.most;
  }
  collective::AlgorithmRegistry registry = policy.makeRegistry(collective::Partitions(keys), 0);
  const collective::Selector selector(policy, registry);

  const collective::AlgorithmChoice selection = selector.select(explanation.query.bytes);
  LibraryChoice choice{std::string(selection.name()), std::string(selection.reason)};
  for (const auto& [algorithm, model] : selector.candidates()) {
    LibraryChoice::Option& option = choice.options.emplace_back();
    option.name = collective::AlgorithmChoice{algorithm}.name();
    if (model) option.estimate = model->estimate(explanation.query.bytes);
  }
  return choice;
}

}  // namespace braid::explain
