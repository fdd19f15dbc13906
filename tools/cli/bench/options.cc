#include "cli/bench/options.h"

#include <charconv>

#include "common/error.h"

namespace braid::bench {

std::string BenchOptions::shared() const {
  return text("-b {} -e {} -f {} -n {} -w {} --buffer {} --channels {} --window {} --chunk {}{}{}{}{}{}{}", minBytes,
              maxBytes, factor, iterations, warmups, bufferBytes, channels, window, chunkBytes,
              fixedChunk ? " --fixed-chunk" : "", oneWay ? " --one-way" : "",
              durationSeconds > 0 ? text(" --duration {}", durationSeconds) : "",
              progressMs > 0 ? text(" --progress {}", progressMs) : "",
              engine != kProxyEngine ? " --engine " + engine : "", stress ? " --stress" : "");
}

RankSetting parseRankSetting(const std::string& input) {
  int rank = -1;
  const size_t nameStart = std::from_chars(input.data(), input.data() + input.size(), rank).ptr - input.data() + 1;
  const size_t equals = input.find('=');
  if (rank < 0 || equals == std::string::npos || input[nameStart - 1] != ':' || equals <= nameStart) {
    throw Error(Fault::kUsage, "--rank-env: '{}' is not RANK:NAME=VALUE; write it like 0:NCCL_IB_HCA=mlx5_0", input);
  }
  return {rank, input.substr(nameStart, equals - nameStart), input.substr(equals + 1)};
}

}  // namespace braid::bench
