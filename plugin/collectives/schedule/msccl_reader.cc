#include <algorithm>
#include <array>
#include <map>

#include <pugixml.hpp>

#include "collectives/schedule/formats.h"
#include "common/text_file.h"

namespace braid::collective {
namespace {

constexpr size_t kMostElementBytes = 64 << 20;  // a tree takes about five times its text

// Where the <gpu> elements lie. Each is parsed alone, since the tree of a thousand ranks would take gigabytes.
std::vector<std::string_view> findGpus(std::string_view content) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kOpaque{
      {{"<!--", "-->"}, {"<![CDATA[", "]]>"}, {"<?", "?>"}}};
  const auto isTag = [](std::string_view rest, std::string_view tag) {
    return rest.starts_with(tag) && rest.substr(tag.size(), 1).find_first_of(" \t\r\n>") == 0;
  };
  std::vector<std::string_view> gpus;
  size_t start = std::string_view::npos;
  for (size_t at = content.find('<'); at < content.size(); at = content.find('<', at + 1)) {
    const std::string_view rest = content.substr(at);
    if (isTag(rest, "<gpu")) start = at;
    if (start < at && isTag(rest, "</gpu")) {
      const size_t end = content.find('>', at);
      if (end == std::string_view::npos) break;
      gpus.push_back(content.substr(start, end + 1 - start));
      at = end;
      start = std::string_view::npos;
    }
    for (const auto& [opening, closing] : kOpaque) {
      if (rest.starts_with(opening)) at = std::min(content.find(closing, at + opening.size()), content.size());
    }
  }
  return gpus;
}

// A part of the file as a tree, whose errors name their lines.
class Tree {
 public:
  // `before` is all that precedes `part` in the file.
  Tree(std::string_view part, std::string_view before, std::string_view file)
      : part_(part), before_(before), file_(file) {
    if (part.size() > kMostElementBytes) {
      throw errorAt(0, pastLimit(kMostElementBytes, "bytes in one element").what());
    }
    const pugi::xml_parse_result result =
        document_.load_buffer(part.data(), part.size(), pugi::parse_escapes, pugi::encoding_utf8);
    if (!result) throw errorAt(result.offset, text("this is not XML: {}; repair it", lowercase(result.description())));
  }

  pugi::xml_node root() const { return document_.document_element(); }

  template <typename... Args>
  Error error(pugi::xml_node node, fmt::format_string<Args...> pattern, Args&&... args) const {
    return errorAt(node.offset_debug(), formatPacked(pattern, fmt::make_format_args(args...)));
  }

  std::string_view word(pugi::xml_node node, const char* name) const {
    const pugi::xml_attribute attribute = node.attribute(name);
    if (!attribute) throw error(node, "<{}> has no {}; add it", node.name(), name);
    return trim(attribute.value());
  }

  int64_t number(pugi::xml_node node, const char* name, int64_t least, int64_t most) const {
    const std::optional<int64_t> value = parseInteger(word(node, name));
    if (value && *value >= least && *value <= most) return *value;
    throw error(node, "{} is '{}'; give a whole number from {} to {}", name, word(node, name), least, most);
  }

  int64_t numberOr(int64_t absent, pugi::xml_node node, const char* name, int64_t least, int64_t most) const {
    return node.attribute(name).empty() ? absent : number(node, name, least, most);
  }

 private:
  static size_t countLines(std::string_view part) {
    return std::max(std::ranges::count(part, '\n'), std::ranges::count(part, '\r'));
  }

  Error errorAt(size_t offset, std::string_view message) const {
    return errorInFile(file_, 1 + countLines(before_) + countLines(part_.substr(0, offset)), message);
  }

  std::string_view part_;
  std::string_view before_;
  std::string_view file_;
  pugi::xml_document document_;
};

class GpuReader {
 public:
  GpuReader(Schedule& schedule, const Tree& tree, pugi::xml_node gpu, int rank)
      : schedule_(schedule), tree_(tree), rank_(rank), scratchChunks_(tree.numberOr(0, gpu, "s_chunks", 0, INT32_MAX)) {
    schedule.scratchChunks[rank] = scratchChunks_;
    for (const pugi::xml_node block : gpu.children("tb")) readBlock(block);
    for (const Dependency& dependency : dependencies_) link(dependency);
  }

 private:
  // MSCCL signals only after a step with hasdep, so that is when those who await this one or an earlier one go on.
  struct Block {
    int steps = 0;
    std::map<int, StepId> signals;
  };

  struct Dependency {
    pugi::xml_node node;
    StepId step;
  };

  void readBlock(pugi::xml_node node) {
    label_.block = tree_.number(node, "id", 0, INT32_MAX);
    const auto [entry, isNew] = blocks_.try_emplace(label_.block);
    if (!isNew) throw tree_.error(node, "rank {} has block {} twice; give each its own id", rank_, label_.block);
    target_ = tree_.numberOr(-1, node, "send", -1, schedule_.ranks - 1);
    source_ = tree_.numberOr(-1, node, "recv", -1, schedule_.ranks - 1);
    channel_ = tree_.numberOr(0, node, "chan", -1, INT32_MAX);
    last_ = kNoStep;

    std::map<int, pugi::xml_node> steps;
    for (const pugi::xml_node step : node.children("step")) {
      const int number = tree_.number(step, "s", 0, INT32_MAX);
      if (!steps.emplace(number, step).second) throw tree_.error(step, "{} is there twice; renumber", where(number));
    }
    for (const auto& [number, step] : steps) {
      if (number != entry->second.steps++) {
        throw tree_.error(step, "{} is missing; number the steps from 0, with no gap", where(entry->second.steps - 1));
      }
      label_.number = number;
      if (tree_.numberOr(-1, step, "depid", -1, INT32_MAX) >= 0) {
        dependencies_.push_back({step, static_cast<StepId>(schedule_.steps.size())});
      }
      readStep(step);
      if (tree_.numberOr(1, step, "hasdep", 0, 1) != 0) entry->second.signals[number] = last_;
    }
  }

  void readStep(pugi::xml_node node) {
    const std::string_view type = tree_.word(node, "type");
    node_ = node;
    if (type == "nop") return add({});
    count_ = tree_.number(node, "cnt", 1, kMostChunks);
    if (type == "s") return send(from());
    if (type == "r") return receive(to());
    if (type == "cpy") return move(StepAction::kCopy, from(), to());
    if (type == "re") return move(StepAction::kSum, from(), to());
    if (type == "rcs") {
      receive(to());
      return send(to());
    }
    if (type != "rrs" && type != "rrc" && type != "rrcs") {
      throw tree_.error(node, "{} has the type '{}'; use s, r, rcs, rrs, rrc, rrcs, cpy, re or nop",
                        where(label_.number), type);
    }

    const ChunkAddress arrival = schedule_.reserve(rank_, count_);
    receive(arrival);
    if (type != "rrs" && from() == to()) {
      move(StepAction::kSum, arrival, to());
    } else {
      move(StepAction::kSum, from(), arrival);
      if (type != "rrs") move(StepAction::kCopy, arrival, to());
    }
    if (type != "rrc") send(type == "rrs" ? arrival : to());
  }

  ChunkAddress from() const { return placeOf("srcbuf", "srcoff"); }
  ChunkAddress to() const { return placeOf("dstbuf", "dstoff"); }

  ChunkAddress placeOf(const char* bufferName, const char* offsetName) const {
    const std::string_view letter = tree_.word(node_, bufferName);
    if (letter != "i" && letter != "o" && letter != "s") {
      throw tree_.error(node_, "{} has {}='{}'; use i, o or s", where(label_.number), bufferName, letter);
    }
    const ChunkAddress place{static_cast<BufferKind>(std::string_view("ios").find(letter)),
                             static_cast<uint64_t>(tree_.number(node_, offsetName, 0, INT32_MAX))};
    // The checker would see the room that this reader adds as the file's own.
    if (place.buffer == BufferKind::kScratch && place.chunk + count_ > scratchChunks_) {
      throw tree_.error(node_, "{} reaches past the scratch, which has {} chunks; raise s_chunks", where(label_.number),
                        scratchChunks_);
    }
    return place;
  }

  int peerOf(int peer, const char* name) const {
    if (peer >= 0) return peer;
    throw tree_.error(node_, "{} needs a peer; give its block one in {}", where(label_.number), name);
  }

  void send(ChunkAddress place) {
    add({.action = StepAction::kSend,
         .peer = peerOf(target_, "send"),
         .channel = channel_,
         .from = place,
         .count = count_});
  }
  void receive(ChunkAddress place) {
    add({.action = StepAction::kReceive,
         .peer = peerOf(source_, "recv"),
         .channel = channel_,
         .to = place,
         .count = count_});
  }
  void move(StepAction action, ChunkAddress source, ChunkAddress target) {
    add({.action = action, .from = source, .to = target, .count = count_});
  }

  void add(Step step) {
    if (schedule_.steps.size() == kMostSteps) throw tree_.error(node_, "{}", pastLimit(kMostSteps, "steps").what());
    step.rank = rank_;
    step.label = label_;
    if (last_ != kNoStep) step.after.push_back(last_);
    last_ = schedule_.add(std::move(step));
  }

  void link(const Dependency& dependency) {
    const int blockId = tree_.number(dependency.node, "depid", 0, INT32_MAX);
    const int number = tree_.number(dependency.node, "deps", 0, INT32_MAX);
    const auto refusal = [&](std::string_view why) {
      return tree_.error(dependency.node, "{} waits for block {}, step {}, which {}",
                         schedule_.describe(dependency.step), blockId, number, why);
    };
    const auto block = blocks_.find(blockId);
    if (block == blocks_.end() || number >= block->second.steps)
      throw refusal("does not exist; correct depid and deps");
    const auto signal = block->second.signals.lower_bound(number);
    if (signal == block->second.signals.end()) throw refusal("never signals; give it hasdep=\"1\"");
    schedule_.steps[dependency.step].after.push_back(signal->second);
  }

  std::string where(uint64_t number) const { return text("rank {}, block {}, step {}", rank_, label_.block, number); }

  Schedule& schedule_;
  const Tree& tree_;
  int rank_;
  uint64_t scratchChunks_;
  std::map<int, Block> blocks_;
  std::vector<Dependency> dependencies_;

  // The block and the step being read.
  int target_ = -1;
  int source_ = -1;
  int channel_ = 0;
  StepId last_ = kNoStep;
  pugi::xml_node node_;
  StepLabel label_;
  uint64_t count_ = 0;
};

Schedule readAlgo(const Tree& tree) {
  const pugi::xml_node algo = tree.root();
  if (std::string_view(algo.name()) != "algo") {
    throw tree.error(algo, "the outer element is <{}>; an MSCCL schedule has <algo>", algo.name());
  }
  Schedule schedule;
  schedule.name = trim(algo.attribute("name").value());
  schedule.ranks = tree.number(algo, "ngpus", 1, kMostScheduleRanks);
  const std::string_view collective = tree.word(algo, "coll");
  const int64_t chunks = tree.number(algo, "nchunksperloop", 1, INT64_MAX);
  try {
    schedule.collective = parseCollective(collective);
    schedule.chunksPerBlock = chunksPerBlockOf(schedule, chunks);
  } catch (const Error& error) {
    throw tree.error(algo, "{}", error.what());
  }
  schedule.inPlace = tree.numberOr(0, algo, "inplace", 0, 1) != 0;
  schedule.outOfPlace = tree.numberOr(schedule.inPlace ? 0 : 1, algo, "outofplace", 0, 1) != 0;
  if (!schedule.inPlace && !schedule.outOfPlace) throw tree.error(algo, "inplace and outofplace are both 0; set one");
  schedule.sizes.least = tree.numberOr(0, algo, "minBytes", 0, INT64_MAX);
  if (const int64_t most = tree.numberOr(0, algo, "maxBytes", 0, INT64_MAX); most != 0) schedule.sizes.most = most;
  schedule.scratchChunks.resize(schedule.ranks);
  return schedule;
}

// The file less its <gpu> elements, with every line still in its place.
std::string outlineOf(std::string_view content, const std::vector<std::string_view>& gpus) {
  std::string outline;
  const char* next = content.data();
  for (const std::string_view gpu : gpus) {
    outline.append(next, gpu.data());
    std::ranges::copy_if(gpu, std::back_inserter(outline),
                         [](char letter) { return letter == '\n' || letter == '\r'; });
    next = gpu.data() + gpu.size();
  }
  return outline.append(next, content.data() + content.size());
}

}  // namespace

Schedule parseMsccl(std::string_view content, std::string_view file) {
  std::string decoded;
  if (content.find('\0') != std::string_view::npos) content = decoded = decodeText(content, file);  // UTF-16

  const std::vector<std::string_view> gpus = findGpus(content);
  const std::string outlineText = outlineOf(content, gpus);
  const Tree outline(outlineText, {}, file);
  Schedule schedule = readAlgo(outline);
  if (const pugi::xml_node extra = outline.root().next_sibling(); extra.type() == pugi::node_element) {
    throw outline.error(extra, "<{}> follows the schedule; keep one <algo> in a file", extra.name());
  }

  std::vector<bool> seen(schedule.ranks);
  const auto readGpu = [&](const Tree& tree, pugi::xml_node gpu) {
    const int rank = tree.number(gpu, "id", 0, schedule.ranks - 1);
    if (seen[rank]) throw tree.error(gpu, "rank {} is there twice; give each <gpu> its own id", rank);
    seen[rank] = true;
    const GpuReader reader(schedule, tree, gpu, rank);
  };
  for (const pugi::xml_node emptyGpu : outline.root().children("gpu")) readGpu(outline, emptyGpu);
  for (const std::string_view gpu : gpus) {
    const Tree tree(gpu, content.substr(0, gpu.data() - content.data()), file);
    readGpu(tree, tree.root());
  }
  if (const auto missing = std::find(seen.begin(), seen.end(), false); missing != seen.end()) {
    throw outline.error(outline.root(), "rank {} has no <gpu>; add it, or correct ngpus", missing - seen.begin());
  }
  return schedule;
}

}  // namespace braid::collective
