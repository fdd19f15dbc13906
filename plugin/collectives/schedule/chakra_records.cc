#include "collectives/schedule/chakra_records.h"

#include <protozero/pbf_message.hpp>

#include "collectives/schedule/chakra.h"
#include "common/error.h"

namespace braid::collective::chakra {
namespace {

using protozero::pbf_wire_type;
using protozero::tag_and_type;

constexpr auto kVarint = pbf_wire_type::varint;
constexpr auto kBytes = pbf_wire_type::length_delimited;
constexpr size_t kMostRecordBytes = 64 << 20;  // converters put their whole input into the metadata

std::string_view viewOf(protozero::data_view view) { return {view.data(), view.size()}; }

Attributes::Entry readAttribute(protozero::pbf_message<AttributeField> message) {
  Attributes::Entry entry;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(AttributeField::kName, kBytes):
        entry.name = viewOf(message.get_view());
        break;
      case tag_and_type(AttributeField::kString, kBytes):
        entry.words = viewOf(message.get_view());
        break;
      case tag_and_type(AttributeField::kInt32, kVarint):
        entry.number = message.get_int32();
        break;
      case tag_and_type(AttributeField::kInt64, kVarint):
      case tag_and_type(AttributeField::kUint32, kVarint):
      case tag_and_type(AttributeField::kUint64, kVarint):
      case tag_and_type(AttributeField::kBool, kVarint):
        entry.number = message.get_int64();
        break;
      case tag_and_type(AttributeField::kSint32, kVarint):
      case tag_and_type(AttributeField::kSint64, kVarint):
        entry.number = message.get_sint64();
        break;
      default:
        message.skip();
    }
  }
  return entry;
}

NodeRecord readNode(protozero::pbf_message<NodeField> message) {
  NodeRecord node;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(NodeField::kId, kVarint):
        node.id = message.get_uint64();
        break;
      case tag_and_type(NodeField::kType, kVarint):
        node.type = message.get_enum();
        break;
      case tag_and_type(NodeField::kControlDeps, kVarint):
      case tag_and_type(NodeField::kDataDeps, kVarint):
        node.parents.push_back(message.get_uint64());
        break;
      case tag_and_type(NodeField::kControlDeps, kBytes):
      case tag_and_type(NodeField::kDataDeps, kBytes):
        for (const uint64_t parent : message.get_packed_uint64()) node.parents.push_back(parent);
        break;
      case tag_and_type(NodeField::kAttribute, kBytes):
        if (const auto entry = readAttribute(message.get_message()); !entry.name.empty()) node.attributes.add(entry);
        break;
      default:
        message.skip();
    }
  }
  return node;
}

Error damageAt(size_t offset) {
  return {Fault::kUsage, "the record at byte {} is cut short or is not Chakra's; copy the file again, as binary",
          offset};
}

}  // namespace

Attributes::Entry Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name == name) return entry;
  }
  return {};
}

int64_t Attributes::number(std::string_view name, int64_t least, int64_t most, std::optional<int64_t> otherwise) const {
  const std::optional<int64_t> value = number(name);
  if (!value && otherwise) return *otherwise;
  if (value && *value >= least && *value <= most) return *value;
  throw Error(Fault::kUsage, "{} is {}; give a whole number from {} to {}", name,
              value ? std::to_string(*value) : "missing", least, most);
}

RecordReader::RecordReader(std::string_view content) : content_(content), rest_(content) {
  if (content.starts_with("\x1f\x8b")) throw Error(Fault::kUsage, "the file is compressed; unpack it with gunzip");
  try {
    const std::string_view record = takeRecord();
    protozero::pbf_message<MetadataField> message(record.data(), record.size());
    while (message.next(MetadataField::kAttribute, kBytes)) {
      if (const auto entry = readAttribute(message.get_message()); !entry.name.empty()) metadata_.add(entry);
    }
  } catch (const protozero::exception&) {
    throw damageAt(0);
  }
}

std::optional<NodeRecord> RecordReader::next() {
  if (rest_.empty()) return std::nullopt;
  const size_t offset = content_.size() - rest_.size();
  try {
    const std::string_view record = takeRecord();
    return readNode({record.data(), record.size()});
  } catch (const protozero::exception&) {
    throw damageAt(offset);
  }
}

std::string_view RecordReader::takeRecord() {
  const char* start = rest_.data();
  const uint64_t bytes = protozero::decode_varint(&start, rest_.data() + rest_.size());
  rest_.remove_prefix(start - rest_.data());
  if (bytes > rest_.size()) throw protozero::end_of_buffer_exception();
  if (bytes > kMostRecordBytes) {
    throw Error(Fault::kUsage, "a record is over the limit of {} MiB; shorten it", kMostRecordBytes >> 20);
  }
  rest_.remove_prefix(bytes);
  return {start, bytes};
}

}  // namespace braid::collective::chakra
