// MSCCL XML for the tests, in the styles of the public generators.
#pragma once

#include <string>
#include <vector>

#include "common/text.h"

namespace braid::samples {

struct XmlStep {
  std::string type;
  std::string from = "i0";  // a buffer's letter and an offset
  std::string to = "o0";
  int count = 1;
  int awaitedBlock = -1;
  int awaitedStep = -1;
};

inline std::string block(int id, int target, int source, int channel, const std::vector<XmlStep>& lines) {
  std::string xml = text("    <tb id=\"{}\" send=\"{}\" recv=\"{}\" chan=\"{}\">\n", id, target, source, channel);
  for (size_t i = 0; i < lines.size(); ++i) {
    const XmlStep& line = lines[i];
    xml += text(R"(      <step s="{}" type="{}" srcbuf="{}" srcoff="{}" dstbuf="{}" dstoff="{}" cnt="{}" )", i,
                line.type, line.from[0], line.from.substr(1), line.to[0], line.to.substr(1), line.count);
    xml += text("depid=\"{}\" deps=\"{}\" hasdep=\"1\"/>\n", line.awaitedBlock, line.awaitedStep);
  }
  return xml + "    </tb>\n";
}

inline std::string algo(std::string_view collective, int ranks, int chunks, bool inPlace, const auto& blocksOf) {
  std::string xml = text("<algo name=\"my {0}\" coll=\"{0}\" ngpus=\"{1}\" nchunksperloop=\"{2}\" inplace=\"{3:d}\">\n",
                         collective, ranks, chunks, inPlace);
  for (int rank = 0; rank < ranks; ++rank) {
    xml += text("  <gpu id=\"{}\" s_chunks=\"{}\">\n{}  </gpu>\n", rank, chunks, blocksOf(rank));
  }
  return xml + "</algo>\n";
}

inline std::string at(char buffer, int offset) { return text("{}{}", buffer, offset); }

// A ring with fused steps. Each rank sends before it receives, so it works only if sends do not wait.
inline std::string ringAllReduce(int ranks, bool inPlace) {
  return algo("allreduce", ranks, ranks, inPlace, [&](int rank) {
    const auto line = [&](const char* type, int hop) {
      const int chunk = (rank + 2 * ranks - hop) % ranks;
      return XmlStep{type, at('i', chunk), at(inPlace ? 'i' : 'o', chunk)};
    };
    std::vector lines{line("s", 0)};
    for (int hop = 1; hop < 2 * ranks - 1; ++hop) {
      lines.push_back(line(hop < ranks - 1       ? "rrs"
                           : hop == ranks - 1    ? "rrcs"
                           : hop < 2 * ranks - 2 ? "rcs"
                                                 : "r",
                           hop));
    }
    return block(0, (rank + 1) % ranks, (rank + ranks - 1) % ranks, 0, lines);
  });
}

// Out of place, and yet it sums in its input.
inline std::string pairsAllReduce(int ranks) {
  return algo("allreduce", ranks, 1, false, [&](int rank) {
    std::string xml;
    std::vector<XmlStep> total;
    for (int turn = 1; turn < ranks; ++turn) {
      xml += block(turn, (rank + turn) % ranks, -1, 0, {{"s"}});
      total.push_back({"nop", "i0", "o0", 0, turn, 0});
    }
    for (int turn = 1; turn < ranks; ++turn) {
      xml += block(ranks + turn, -1, (rank + turn) % ranks, 0,
                   {{"rrc", "i0", "i0", 1, turn == 1 ? 0 : ranks + turn - 1, turn == 1 ? ranks - 2 : 0}});
    }
    total.push_back({"cpy", "i0", "o0", 1, 2 * ranks - 1, 0});
    return xml + block(0, -1, -1, 0, total);
  });
}

// Three chunks in a block, so that most counts leave a remainder.
inline std::string ringAllGather(int ranks, bool inPlace) {
  return algo("allgather", ranks, 3 * ranks, inPlace, [&](int rank) {
    std::vector<XmlStep> lines{{"cpy", "i0", at('o', 3 * rank), 3}, {"s", "i0", "o0", 3}};
    for (int hop = 1; hop < ranks; ++hop) {
      lines.push_back({hop < ranks - 1 ? "rcs" : "r", "i0", at('o', 3 * ((rank + ranks - hop) % ranks)), 3});
    }
    return block(0, (rank + 1) % ranks, (rank + ranks - 1) % ranks, 0, lines);
  });
}

// Two chunks in a block, each on its own channel. In place, a chunk arrives where one has just left.
inline std::string pairsAllToAll(int ranks, bool inPlace) {
  return algo("alltoall", ranks, 2 * ranks, inPlace, [&](int rank) {
    std::string xml = block(2 * rank, -1, -1, 0, {{"cpy", at('i', 2 * rank), at('o', 2 * rank), 2}});
    for (int chunk = 0; chunk < 2 * ranks; ++chunk) {
      if (chunk / 2 == rank) continue;
      xml += block(chunk, chunk / 2, chunk / 2, chunk % 2, {{"s", at('i', chunk)}, {"r", "i0", at('o', chunk)}});
    }
    return xml;
  });
}

inline std::vector<std::string> all(int ranks) {
  return {pairsAllToAll(ranks, false), pairsAllToAll(ranks, true),  ringAllGather(ranks, false),
          ringAllGather(ranks, true),  ringAllReduce(ranks, false), ringAllReduce(ranks, true),
          pairsAllReduce(ranks)};
}

}  // namespace braid::samples
