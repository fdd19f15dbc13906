#include <algorithm>
#include <unordered_map>
#include <utility>

#include "collectives/schedule/chakra.h"
#include "collectives/schedule/chakra_records.h"
#include "collectives/schedule/formats.h"

namespace braid::collective {
namespace {

using chakra::Attributes;
using chakra::NodeRecord;

// Other tools' files name no buffers. Their all-to-all sends from the input and receives into the output, and leaves
// a rank's own block unsaid. Their other collectives work in place.
class ChakraReader {
 public:
  ChakraReader(int ranks, std::string_view prefix) : prefix_(prefix) {
    schedule_.name = prefix.substr(prefix.rfind('/') + 1);
    schedule_.ranks = ranks;
    schedule_.scratchChunks.resize(ranks);
    schedule_.stepWord = "node";
  }

  void readRank(int rank, std::string_view content) {
    rank_ = rank;
    stepOf_.clear();
    parents_.clear();
    trafficBytes_ = 0;
    chakra::RecordReader records(content);
    readMetadata(records.metadata());
    while (std::optional<NodeRecord> node = records.next()) {
      try {
        readNode(*node);
      } catch (const Error& error) {
        throw error.within(text("rank {}, node {}", rank, node->id));
      }
    }
    for (const auto& [step, parent] : parents_) {
      const auto found = stepOf_.find(parent);
      if (found == stepOf_.end()) {
        throw Error(Fault::kUsage, "rank {}, node {} depends on node {}, which does not exist; is the file cut short?",
                    rank, schedule_.steps[step].label.number, parent);
      }
      schedule_.steps[step].after.push_back(found->second);
    }
  }

  Schedule finish() && {
    if (fixed_) {
      schedule_.collective = Collective::kTraffic;
      schedule_.inPlace = false;
      schedule_.outOfPlace = true;
      return std::move(schedule_);
    }
    if (chunks_ == 0) throw Error(Fault::kUsage, "no node sends or receives; give the trace of a collective");
    schedule_.chunksPerBlock = chunksPerBlockOf(schedule_, chunks_);
    if (!ours_ && schedule_.collective == Collective::kAllToAll) addOwnBlocks();
    return std::move(schedule_);
  }

 private:
  void readMetadata(const Attributes& metadata) {
    const int64_t version = metadata.number("braid_version", 0, INT64_MAX, 0);
    if (version > chakra::kBraidVersion) {
      throw Error(Fault::kUsage, "braid_version is {}, and this Braid reads version {}; upgrade Braid", version,
                  chakra::kBraidVersion);
    }
    if (const int64_t ranks = metadata.number("braid_ranks", 1, INT32_MAX, schedule_.ranks); ranks != schedule_.ranks) {
      throw Error(Fault::kUsage, "the schedule has {} ranks, but there are files for {}; {} {}", ranks, schedule_.ranks,
                  ranks > schedule_.ranks ? "add" : "remove",
                  printable(chakraFile(prefix_, std::min<int>(ranks, schedule_.ranks))));
    }
    scratchChunks_ = schedule_.scratchChunks[rank_] = metadata.number("braid_scratch_chunks", 0, INT32_MAX, 0);
    const std::optional<std::string> collective(metadata.words("collective"));
    if (rank_ > 0) {
      if (collective == collective_ && ours_ == (version > 0)) return;
      throw Error(Fault::kUsage, "its metadata differs from rank 0's; keep the files of one schedule together");
    }
    collective_ = collective;
    ours_ = version > 0;
    if (!ours_) return;
    schedule_.name = metadata.words("braid_name").value_or(schedule_.name);
    schedule_.inPlace = metadata.number("braid_in_place", 0, 1, 0) != 0;
    schedule_.outOfPlace = metadata.number("braid_out_of_place", schedule_.inPlace ? 0 : 1, 1, 1) != 0;
    schedule_.sizes.least = metadata.number("braid_min_bytes", 0, INT64_MAX, 0);
    schedule_.sizes.most = metadata.number("braid_max_bytes", 0, INT64_MAX, INT64_MAX);
  }

  void readNode(const NodeRecord& node) {
    if (node.type == chakra::kCollectiveNode) {
      throw Error(Fault::kUsage,
                  "this is a whole collective, as in a workload's trace; give one of sends and receives");
    }
    if (stepOf_.contains(node.id)) throw Error(Fault::kUsage, "an earlier node has this id; give each its own");
    if ((dependencies_ += node.parents.size()) > kMostDependencies) throw pastLimit(kMostDependencies, "dependencies");
    for (const uint64_t parent : node.parents) parents_.emplace_back(schedule_.steps.size(), parent);

    const Attributes& attributes = node.attributes;
    Step step{.rank = rank_, .label = {.number = node.id}};
    if (node.type == chakra::kSendNode || node.type == chakra::kReceiveNode) {
      readMessage(step, node.type == chakra::kSendNode, attributes);
    } else if (const auto action = attributes.words("braid_action")) {
      readMove(step, *action, attributes);
    }
    if (step.action == StepAction::kReceive && !fixed_ && attributes.number("is_rrc").value_or(0) != 0) {
      const ChunkAddress arrival = schedule_.reserve(rank_, step.count);
      const ChunkAddress total = std::exchange(step.to, arrival);
      step = {rank_, StepAction::kSum, -1, 0, arrival, total, step.count, {schedule_.add(step)}, step.label};
    }
    stepOf_[node.id] = schedule_.add(std::move(step));
  }

  void readMessage(Step& step, bool sends, const Attributes& attributes) {
    step.action = sends ? StepAction::kSend : StepAction::kReceive;
    step.peer = attributes.number(sends ? "comm_dst" : "comm_src", 0, kMostScheduleRanks - 1);
    if (step.peer >= schedule_.ranks) {
      throw Error(Fault::kUsage, "its peer is rank {}, but there is no {}; add it", step.peer,
                  printable(chakraFile(prefix_, schedule_.ranks)));
    }
    step.channel = attributes.number("comm_tag", INT32_MIN, INT32_MAX, 0);
    if (attributes.number("msg_chunk_cnt").value_or(-1) == -1) return readFixedSize(step, attributes);

    readChunkCounts(step, attributes);
    const bool fromInput = sends && schedule_.collective == Collective::kAllToAll;
    (sends ? step.from : step.to) =
        placeOf(step, attributes, "braid_buffer", "msg_chunk_idx", fromInput ? "input" : "output");
  }

  void readFixedSize(Step& step, const Attributes& attributes) {
    fixed_ = true;
    if (chunks_ != 0) throw mixed();
    step.count = attributes.number("comm_size", 0, kMostTrafficBytes);
    if (step.action == StepAction::kSend) return;
    step.to = {BufferKind::kOutput, trafficBytes_};
    if ((trafficBytes_ += step.count) > kMostTrafficBytes) throw pastLimit(kMostTrafficBytes, "bytes for one rank");
  }

  void readMove(Step& step, std::string_view action, const Attributes& attributes) {
    if (action != "copy" && action != "sum") {
      throw Error(Fault::kUsage, "braid_action is '{}'; use copy or sum", printable(action.substr(0, 40)));
    }
    step.action = action == "copy" ? StepAction::kCopy : StepAction::kSum;
    readChunkCounts(step, attributes);
    step.from = placeOf(step, attributes, "braid_from_buffer", "braid_from_chunk", "");
    step.to = placeOf(step, attributes, "braid_buffer", "msg_chunk_idx", "");
  }

  void readChunkCounts(Step& step, const Attributes& attributes) {
    if (fixed_) throw mixed();
    if (chunks_ == 0) readCollective();
    step.count = attributes.number("msg_chunk_cnt", 1, kMostChunks);
    chunks_ = std::max<uint64_t>(chunks_, attributes.number("total_chunk_cnt", 1, INT64_MAX));
  }

  void readCollective() {
    if (!collective_) {
      throw Error(Fault::kUsage,
                  "it names chunks, but the metadata names no collective; add the attribute 'collective'");
    }
    schedule_.collective = parseCollective(*collective_);
    if (ours_) return;
    schedule_.outOfPlace = schedule_.collective == Collective::kAllToAll;
    schedule_.inPlace = !schedule_.outOfPlace;
  }

  ChunkAddress placeOf(const Step& step, const Attributes& attributes, std::string_view bufferName,
                       std::string_view chunkName, std::string_view usualBuffer) const {
    const std::string_view name = attributes.words(bufferName).value_or(usualBuffer);
    const uint64_t chunk = attributes.number(chunkName, 0, INT32_MAX);
    // The checker would see the room that this reader adds as the file's own.
    if (name == nameOf(BufferKind::kScratch) && chunk + step.count > scratchChunks_) {
      throw Error(Fault::kUsage, "it reaches past the scratch, which has {} chunks; raise braid_scratch_chunks",
                  scratchChunks_);
    }
    for (const BufferKind buffer : {BufferKind::kInput, BufferKind::kOutput, BufferKind::kScratch}) {
      if (name == nameOf(buffer)) return {buffer, chunk};
    }
    throw Error(Fault::kUsage, "{} is '{}'; use input, output or scratch", bufferName, printable(name.substr(0, 40)));
  }

  void addOwnBlocks() {
    const uint64_t each = schedule_.chunksPerBlock;
    for (int rank = 0; rank < schedule_.ranks; ++rank) {
      schedule_.add({rank,
                     StepAction::kCopy,
                     -1,
                     0,
                     {BufferKind::kInput, rank * each},
                     {BufferKind::kOutput, rank * each},
                     each});
    }
  }

  static Error mixed() { return {Fault::kUsage, "some nodes have fixed sizes and others name chunks; use one kind"}; }

  std::string_view prefix_;
  Schedule schedule_;
  std::optional<std::string> collective_;
  bool ours_ = false;
  bool fixed_ = false;
  uint64_t chunks_ = 0;
  uint64_t dependencies_ = 0;

  // The rank being read.
  int rank_ = 0;
  uint64_t scratchChunks_ = 0;
  uint64_t trafficBytes_ = 0;
  std::unordered_map<uint64_t, StepId> stepOf_;  // by node: the last of its steps
  std::vector<std::pair<StepId, uint64_t>> parents_;
};

}  // namespace

Schedule parseChakra(int ranks, const std::function<std::string(int rank)>& contentOf, std::string_view prefix) {
  ChakraReader reader(ranks, prefix);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string content = contentOf(rank);
    try {
      reader.readRank(rank, content);
    } catch (const Error& error) {
      throw error.within(printable(chakraFile(prefix, rank)));
    }
  }
  try {
    return std::move(reader).finish();
  } catch (const Error& error) {
    throw error.within(printable(prefix));
  }
}

}  // namespace braid::collective
