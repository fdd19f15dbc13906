#include "collectives/schedule/formats.h"

#include <protozero/pbf_writer.hpp>

#include "collectives/schedule/builtin.h"
#include "collectives/schedule/checker.h"
#include "lockstep.h"
#include "refusal.h"
#include "samples.h"

namespace braid::collective {
namespace {

using testing::HasSubstr;
using ScheduleFiles = std::vector<std::string>;

Schedule parseFiles(const ScheduleFiles& files) {
  return parseChakra(
      static_cast<int>(files.size()), [&](int rank) { return files[rank]; }, "folder/trace");
}

std::string verdictOnFiles(const ScheduleFiles& files) {
  return refusalOf([&] { check(parseFiles(files)); });
}

TEST(Formats, WhatIsWrittenReadsBackAndRunsRight) {
  std::vector<Schedule> schedules;
  for (const std::string& xml : samples::all(3)) schedules.push_back(parseMsccl(xml, "file"));
  const Partitions partitions = Partitions::inRuns(7, 3);
  for (const Builtin& builtin : Builtin::contenders(partitions)) schedules.push_back(builtin.schedule(partitions));
  for (Schedule& schedule : schedules) {
    schedule.name += " <&\"> \u00b5";
    schedule.sizes = {16, 4096};
    const StepOrder order = check(schedule);
    for (const Schedule& copy :
         {parseMsccl(formatMsccl(schedule, order), "file"), parseFiles(formatChakra(schedule, order))}) {
      SCOPED_TRACE(schedule.name);
      EXPECT_EQ(
          std::tie(copy.name, copy.inPlace, copy.outOfPlace, copy.sizes.least, copy.sizes.most),
          std::tie(schedule.name, schedule.inPlace, schedule.outOfPlace, schedule.sizes.least, schedule.sizes.most));
      expectRight(lower(copy, check(copy)), 7, false);
    }
  }
}

TEST(Msccl, ReadsFilesAsEditorsSaveThem) {
  const std::string xml = samples::ringAllGather(3, false);
  std::string windows;
  std::string wide = "\xff\xfe";
  std::string oneLine;
  for (const char letter : xml) {
    windows += letter == '\n' ? "\r\n" : std::string(1, letter);
    wide += {letter, '\0'};
    if (letter != '\n') oneLine += letter == '"' ? '\'' : letter;
  }
  const std::string remark = "<!-- <gpu id=\"0\"> \xe9 </gpu> -->";
  for (const std::string& variant :
       {windows, wide, oneLine, "\xef\xbb\xbf" + xml, text("<?xml version=\"1.0\"?>\n{}{}\n\n", remark, xml),
        replaced(xml, "<tb", remark + "<tb"), replaced(xml, "</gpu>", "</gpu\n>"),
        replaced(xml, "cnt=\"3\"", "cnt = \" 3 \""), replaced(xml, "coll=\"allgather\"", "coll=\"All_Gather\"")}) {
    EXPECT_EQ(parseMsccl(variant, "file").digest(), parseMsccl(xml, "file").digest());
  }
}

TEST(Msccl, NamesTheLineTheCauseAndTheFix) {
  const std::string xml = samples::ringAllGather(2, false);
  const std::string awaiting = replaced(xml, R"(depid="-1" deps="-1")", R"(depid="0" deps="2")");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "file:1: this is not XML"},
      {"<html/>", "file:1: the outer element is <html>"},
      {xml.substr(0, xml.size() - 8), "this is not XML"},
      {xml + xml, "file:17: <algo> follows the schedule"},
      {replaced(xml, "</tb>", "</bt>"), "file:7: this is not XML"},
      {replaced(xml, "coll=\"allgather\"", "coll=\"x&#27;\""), "file:1: the collective is 'x\\x1b'"},
      {replaced(xml, "loop=\"6\"", "loop=\"5\""), "cannot have 5 chunks; give a multiple of 2"},
      {replaced(xml, "ngpus=\"2\"", "ngpus=\"3\""), "file:1: rank 2 has no <gpu>"},
      {replaced(xml, "<gpu id=\"1\"", "<gpu id=\"0\""), "file:9: rank 0 is there twice"},
      {replaced(xml, "s=\"2\" type", "s=\"3\" type"), "file:6: rank 0, block 0, step 2 is missing"},
      {replaced(xml, "\"cpy\"", "\"mul\""), "file:4: rank 0, block 0, step 0 has the type 'mul'; use s, r"},
      {replaced(xml, "cnt=\"3\"", "cnt=\"3.5\""), "file:4: cnt is '3.5'; give a whole number"},
      {replaced(xml, " cnt=\"3\"", ""), "file:4: <step> has no cnt"},
      {replaced(xml, "srcbuf=\"i\" srcoff=\"0\"", "srcbuf=\"s\" srcoff=\"4\""), "raise s_chunks"},
      {replaced(xml, "send=\"1\"", "send=\"-1\""), "file:5: rank 0, block 0, step 1 needs a peer"},
      {replaced(awaiting, "deps=\"2\"", "deps=\"3\""), "waits for block 0, step 3, which does not exist"},
      {replaced(awaiting, "hasdep=\"1\"/>\n    </tb>", "hasdep=\"0\"/></tb>"), "which never signals"},
  };
  for (const auto& entry : cases)
    EXPECT_THAT(refusalOf([&] { parseMsccl(entry.first, "file"); }), HasSubstr(entry.second));
}

// A file as other tools write it, field by field.
class Trace {
 public:
  using Numbers = std::vector<std::pair<std::string, int>>;

  explicit Trace(const std::string& collective) {
    std::string record;
    if (!collective.empty()) {
      protozero::pbf_writer metadata(record);
      protozero::pbf_writer attribute(metadata, 2);
      attribute.add_string(1, "collective");
      attribute.add_string(29, collective);
    }
    append(record);
  }

  // Each node depends on the one before.
  Trace& add(int type, const Numbers& numbers = {}) {
    std::string record;
    protozero::pbf_writer node(record);
    if (nodes_ > 0) node.add_uint64(1, nodes_);
    node.add_enum(3, type);
    if (nodes_ > 0) node.add_uint64(5, nodes_ - 1);
    for (const auto& [name, value] : numbers) {
      protozero::pbf_writer attribute(node, 10);
      attribute.add_string(1, name);
      attribute.add_int32(name == "comm_size" ? 9 : name == "is_rrc" ? 27 : 7, value);
    }
    ++nodes_;
    append(record);
    return *this;
  }

  Trace& send(int peer, int chunk) { return add(5, {{"comm_dst", peer}, {"msg_chunk_idx", chunk}, kOne, kTotal}); }
  Trace& receive(int peer, int chunk, int sums = 0) {
    add(6, {{"comm_src", peer}, {"msg_chunk_idx", chunk}, kOne, kTotal, {"is_rrc", sums}});
    return sums != 0 ? add(4) : *this;
  }

  std::string content;

 private:
  void append(const std::string& record) {
    protozero::add_varint_to_buffer(&content, record.size());
    content += record;
  }

  inline static const Numbers::value_type kOne{"msg_chunk_cnt", 1};
  inline static const Numbers::value_type kTotal{"total_chunk_cnt", 2};
  uint64_t nodes_ = 0;
};

ScheduleFiles pairOf(const auto& traceOf) { return {traceOf(0, 1).content, traceOf(1, 0).content}; }

ScheduleFiles fixedPair(int received) {
  return pairOf([=](int /*rank*/, int peer) {
    return Trace("")
        .add(5, {{"comm_dst", peer}, {"comm_size", 100}, {"msg_chunk_cnt", -1}})
        .add(4)
        .add(6, {{"comm_src", peer}, {"comm_size", received}});
  });
}

TEST(Chakra, RunsFilesThatNameChunksButNoBuffers) {
  for (const ScheduleFiles& files :
       {pairOf([](int /*rank*/, int peer) { return Trace("alltoall").send(peer, peer).receive(peer, peer); }),
        pairOf([](int rank, int peer) { return Trace("allgather").send(peer, rank).receive(peer, peer); }),
        pairOf([](int rank, int peer) {
          return Trace("allreduce").send(peer, peer).receive(peer, rank, 1).send(peer, rank).receive(peer, peer);
        })}) {
    const Schedule schedule = parseFiles(files);
    EXPECT_EQ(schedule.name, "trace");
    expectRightAtAllSizes(lower(schedule, check(schedule)));
  }
}

TEST(Chakra, FixedSizesAreTrafficThatIsStillChecked) {
  const Schedule schedule = parseFiles(fixedPair(100));
  EXPECT_EQ(schedule.collective, Collective::kTraffic);
  EXPECT_EQ(parseFiles(formatChakra(schedule, check(schedule))).steps[0].count, 100);
  EXPECT_THAT(refusalOf([&] { formatMsccl(schedule, check(schedule)); }),
              HasSubstr("cannot hold messages of fixed sizes"));
  EXPECT_THAT(verdictOnFiles(fixedPair(99)), HasSubstr("node 2 (receive 99 bytes from rank"));
}

TEST(Chakra, NamesTheFileTheCauseAndTheFix) {
  const Schedule ours = parseMsccl(samples::pairsAllToAll(3, false), "file");
  const ScheduleFiles written = formatChakra(ours, check(ours));
  const ScheduleFiles fixed = fixedPair(100);
  const std::vector<std::pair<ScheduleFiles, std::string>> cases{
      {{""}, "folder/trace.0.et: the record at byte 0 is cut short"},
      {{"\x1f\x8b\x08"}, "unpack it with gunzip"},
      {{fixed[0], fixed[1].substr(0, fixed[1].size() - 1)}, "trace.1.et: the record at byte"},
      {{fixed[0]}, "its peer is rank 1, but there is no folder/trace.1.et"},
      {{written[0], written[1]}, "has 3 ranks, but there are files for 2; add folder/trace.2.et"},
      {{replaced(written[0], "braid_version\x38\x01", "braid_version\x38\x02")}, "upgrade Braid"},
      {{Trace("").add(7).content}, "rank 0, node 0: this is a whole collective"},
      {{Trace("").add(4).content}, "no node sends or receives"},
      {{Trace("").add(5, {{"comm_dst", 0}}).content}, "comm_size is missing"},
      {{Trace("").send(0, 0).content}, "the metadata names no collective"},
      {{Trace("allgather").send(0, 0).add(5, {{"comm_dst", 0}}).content}, "use one kind"},
      {{Trace("allgather").content, Trace("alltoall").content}, "trace.1.et: its metadata differs"},
  };
  for (const auto& [files, words] : cases) EXPECT_THAT(verdictOnFiles(files), HasSubstr(words));
}

}  // namespace
}  // namespace braid::collective
