// The part of Chakra's et_def.proto that schedules use, and the attributes that Braid adds to it.
#pragma once

#include <cstdint>

namespace braid::collective::chakra {

// A file is one GlobalMetadata and then Nodes, each after its length as a varint.
enum class MetadataField : uint32_t { kVersion = 1, kAttribute = 2 };
enum class NodeField : uint32_t { kId = 1, kName = 2, kType = 3, kControlDeps = 4, kDataDeps = 5, kAttribute = 10 };
enum class AttributeField : uint32_t {
  kName = 1,
  kInt32 = 7,
  kInt64 = 9,
  kUint32 = 11,
  kUint64 = 13,
  kSint32 = 15,
  kSint64 = 17,
  kBool = 27,
  kString = 29
};

enum NodeType : int32_t { kComputeNode = 4, kSendNode = 5, kReceiveNode = 6, kCollectiveNode = 7 };

inline constexpr int kBraidVersion = 1;  // of the attributes named braid_*

}  // namespace braid::collective::chakra
