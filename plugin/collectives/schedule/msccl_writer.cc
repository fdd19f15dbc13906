#include <algorithm>
#include <array>
#include <map>

#include <pugixml.hpp>

#include "collectives/schedule/formats.h"
#include "common/text.h"

namespace braid::collective {
namespace {

struct Appender : pugi::xml_writer {
  explicit Appender(std::string& target) : content(target) {}
  void write(const void* data, size_t size) override { content.append(static_cast<const char*>(data), size); }

  std::string& content;
};

void put(pugi::xml_node node, const char* name, long long value) { node.append_attribute(name) = value; }

// Each end of a connection gets a block, and the rank's other steps share one. All blocks follow one order in which
// the schedule can run, so that running their steps in turn adds no deadlock.
class GpuWriter {
 public:
  GpuWriter(const Schedule& schedule, const StepOrder& order, pugi::xml_node gpu)
      : schedule_(schedule), order_(order), gpu_(gpu) {}

  void write(StepId id) {
    const Step& step = schedule_.steps[id];
    Block& block = blockFor(step);
    std::map<int, Written> awaited;  // the last in each other block
    for (const StepId earlier : step.after) {
      const Written& written = written_.at(earlier);
      if (written.block == block.id) continue;
      Written& last = awaited.try_emplace(written.block, written).first->second;
      if (written.number > last.number) last = written;
    }
    // A step can await only one other.
    for (; awaited.size() > 1; awaited.erase(awaited.begin())) append(block, kNoStep, &awaited.begin()->second);
    written_[id] = append(block, id, awaited.empty() ? nullptr : &awaited.begin()->second);
  }

 private:
  struct Block {
    pugi::xml_node node;
    int id;
    int steps = 0;
  };

  struct Written {
    pugi::xml_node node;
    int block;
    int number;
  };

  Block& blockFor(const Step& step) {
    const int target = step.action == StepAction::kSend ? step.peer : -1;
    const int source = step.action == StepAction::kReceive ? step.peer : -1;
    const int channel = step.communicates() ? step.channel : 0;
    const auto [entry, isNew] = blocks_.try_emplace({target, source, channel});
    Block& block = entry->second;
    if (isNew) {
      block = {gpu_.append_child("tb"), static_cast<int>(blocks_.size() - 1)};
      put(block.node, "id", block.id);
      put(block.node, "send", target);
      put(block.node, "recv", source);
      put(block.node, "chan", channel);
    }
    return block;
  }

  Written append(Block& block, StepId id, const Written* awaited) {
    constexpr std::array kTypes{"s", "r", "cpy", "re", "nop"};
    constexpr std::array kBuffers{"i", "o", "s"};
    static const Step kNop;
    const Step& step = id == kNoStep ? kNop : schedule_.steps[id];
    const bool nop = step.action == StepAction::kWait;
    // Both ends of a message name both of its places.
    const ChunkAddress from =
        step.action == StepAction::kReceive ? schedule_.steps[order_.partner[id]].from : step.from;
    const ChunkAddress to = step.action == StepAction::kSend ? schedule_.steps[order_.partner[id]].to : step.to;

    pugi::xml_node node = block.node.append_child("step");
    put(node, "s", block.steps);
    node.append_attribute("type") = kTypes[static_cast<size_t>(step.action)];
    node.append_attribute("srcbuf") = kBuffers[static_cast<size_t>(from.buffer)];
    put(node, "srcoff", nop ? -1 : static_cast<long long>(from.chunk));
    node.append_attribute("dstbuf") = kBuffers[static_cast<size_t>(to.buffer)];
    put(node, "dstoff", nop ? -1 : static_cast<long long>(to.chunk));
    put(node, "cnt", step.count);
    put(node, "depid", awaited != nullptr ? awaited->block : -1);
    put(node, "deps", awaited != nullptr ? awaited->number : -1);
    put(node, "hasdep", 0);
    if (awaited != nullptr) awaited->node.attribute("hasdep") = 1;
    return {node, block.id, block.steps++};
  }

  const Schedule& schedule_;
  const StepOrder& order_;
  pugi::xml_node gpu_;
  std::map<std::array<int, 3>, Block> blocks_;
  std::map<StepId, Written> written_;
};

std::string openingTagOf(const Schedule& schedule) {
  int channels = 1;
  for (const Step& step : schedule.steps)
    channels = std::max<int64_t>(channels, std::min(step.channel, INT32_MAX - 1) + 1);
  pugi::xml_document document;
  pugi::xml_node algo = document.append_child("algo");
  algo.append_attribute("name") = validUtf8(printable(schedule.name)).c_str();
  algo.append_attribute("proto") = "Simple";
  put(algo, "nchannels", channels);
  put(algo, "nchunksperloop", schedule.outputChunks());
  put(algo, "ngpus", schedule.ranks);
  algo.append_attribute("coll") = std::string(nameOf(schedule.collective)).c_str();
  put(algo, "inplace", schedule.inPlace ? 1 : 0);
  put(algo, "outofplace", schedule.outOfPlace ? 1 : 0);
  put(algo, "minBytes", schedule.sizes.least);
  put(algo, "maxBytes", schedule.sizes.most);

  std::string tag;
  Appender appender(tag);
  algo.print(appender, "", pugi::format_raw | pugi::format_no_empty_element_tags);
  return tag.substr(0, tag.rfind("</"));
}

}  // namespace

std::string formatMsccl(const Schedule& schedule, const StepOrder& order) {
  if (schedule.collective == Collective::kTraffic) {
    throw Error(Fault::kUsage, "MSCCL XML cannot hold messages of fixed sizes; write Chakra");
  }
  std::vector<std::vector<StepId>> stepsOf(schedule.ranks);
  for (const StepId id : order.sequence) stepsOf[schedule.steps[id].rank].push_back(id);

  std::string content = openingTagOf(schedule) + "\n";
  Appender appender(content);
  for (int rank = 0; rank < schedule.ranks; ++rank) {
    pugi::xml_document document;  // one rank at a time, as in reading
    const pugi::xml_node gpu = document.append_child("gpu");
    put(gpu, "id", rank);
    put(gpu, "i_chunks", schedule.inputChunks());
    put(gpu, "o_chunks", schedule.outputChunks());
    put(gpu, "s_chunks", schedule.scratchChunks[rank]);
    GpuWriter writer(schedule, order, gpu);
    for (const StepId id : stepsOf[rank]) writer.write(id);
    gpu.print(appender, "  ", pugi::format_indent, pugi::encoding_utf8, 1);
  }
  return content += "</algo>\n";
}

}  // namespace braid::collective
