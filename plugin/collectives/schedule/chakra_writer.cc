#include <protozero/pbf_builder.hpp>

#include "collectives/schedule/chakra.h"
#include "collectives/schedule/formats.h"
#include "common/text.h"

namespace braid::collective {
namespace {

using chakra::AttributeField;
using chakra::MetadataField;
using chakra::NodeField;

// The attributes of a node or of the metadata.
template <typename Field>
class AttributeWriter {
 public:
  explicit AttributeWriter(protozero::pbf_builder<Field>& owner) : owner_(owner) {}

  void int32(const char* name, int64_t value) {
    start(name).add_int32(AttributeField::kInt32, static_cast<int32_t>(value));
  }
  void int64(const char* name, int64_t value) { start(name).add_int64(AttributeField::kInt64, value); }
  void flag(const char* name, bool value) { start(name).add_bool(AttributeField::kBool, value); }
  void words(const char* name, std::string_view value) {
    start(name).add_string(AttributeField::kString, std::string(value));
  }

 private:
  protozero::pbf_builder<AttributeField> start(const char* name) {
    protozero::pbf_builder<AttributeField> attribute(owner_, Field::kAttribute);
    attribute.add_string(AttributeField::kName, name);
    return attribute;
  }

  protozero::pbf_builder<Field>& owner_;
};

std::string metadataOf(const Schedule& schedule, int rank) {
  std::string record;
  protozero::pbf_builder<MetadataField> metadata(record);
  metadata.add_string(MetadataField::kVersion, "0.0.4");
  AttributeWriter attributes(metadata);
  attributes.words("schema", "1.0.2-chakra.0.0.4");
  if (schedule.collective != Collective::kTraffic) attributes.words("collective", nameOf(schedule.collective));
  attributes.int32("braid_version", chakra::kBraidVersion);
  attributes.words("braid_name", validUtf8(schedule.name));
  attributes.int32("braid_ranks", schedule.ranks);
  attributes.int32("braid_scratch_chunks", schedule.scratchChunks[rank]);
  attributes.flag("braid_in_place", schedule.inPlace);
  attributes.flag("braid_out_of_place", schedule.outOfPlace);
  attributes.int64("braid_min_bytes", schedule.sizes.least);
  attributes.int64("braid_max_bytes", schedule.sizes.most);
  return record;
}

void describeWork(AttributeWriter<NodeField> attributes, const Schedule& schedule, const Step& step) {
  const bool sends = step.action == StepAction::kSend;
  if (step.communicates()) {
    attributes.int32(sends ? "comm_dst" : "comm_src", step.peer);
    attributes.int32("comm_tag", step.channel);
  } else {
    attributes.words("braid_action", step.action == StepAction::kCopy ? "copy" : "sum");
    attributes.words("braid_from_buffer", nameOf(step.from.buffer));
    attributes.int32("braid_from_chunk", step.from.chunk);
  }
  if (schedule.collective == Collective::kTraffic) return attributes.int64("comm_size", step.count);
  const ChunkAddress place = sends ? step.from : step.to;
  attributes.words("braid_buffer", nameOf(place.buffer));
  attributes.int32("msg_chunk_idx", place.chunk);
  attributes.int32("msg_chunk_cnt", step.count);
  attributes.int32("total_chunk_cnt", schedule.outputChunks());
}

std::string nodeOf(const Schedule& schedule, StepId id, const std::vector<uint64_t>& nodeIds) {
  const Step& step = schedule.steps[id];
  const bool sends = step.action == StepAction::kSend;
  std::vector<uint64_t> parents;
  parents.reserve(step.after.size());
  for (const StepId earlier : step.after) parents.push_back(nodeIds[earlier]);

  std::string record;
  protozero::pbf_builder<NodeField> node(record);
  node.add_uint64(NodeField::kId, nodeIds[id]);
  node.add_string(NodeField::kName, !step.communicates() ? "COMP_NODE" : sends ? "COMM_SEND_NODE" : "COMM_RECV_NODE");
  node.add_enum(NodeField::kType, !step.communicates() ? chakra::kComputeNode
                                  : sends              ? chakra::kSendNode
                                                       : chakra::kReceiveNode);
  node.add_packed_uint64(NodeField::kDataDeps, parents.begin(), parents.end());
  if (step.action != StepAction::kWait) describeWork(AttributeWriter(node), schedule, step);
  return record;
}

void appendRecord(std::string& file, const std::string& record) {
  protozero::add_varint_to_buffer(&file, record.size());
  file += record;
}

}  // namespace

std::vector<std::string> formatChakra(const Schedule& schedule, const StepOrder& order) {
  std::vector<std::string> files(schedule.ranks);
  for (int rank = 0; rank < schedule.ranks; ++rank) appendRecord(files[rank], metadataOf(schedule, rank));
  std::vector<uint64_t> nodeIds(schedule.steps.size());
  std::vector<uint64_t> nodes(schedule.ranks);
  for (const StepId id : order.sequence) {
    const int rank = schedule.steps[id].rank;
    nodeIds[id] = nodes[rank]++;
    appendRecord(files[rank], nodeOf(schedule, id, nodeIds));
  }
  return files;
}

}  // namespace braid::collective
