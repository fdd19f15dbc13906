#include "collectives/schedule/checker.h"

#include <array>
#include <map>
#include <random>

#include "collectives/schedule/builtin.h"
#include "collectives/schedule/formats.h"
#include "lockstep.h"
#include "refusal.h"
#include "samples.h"

namespace braid::collective {
namespace {

using samples::at;
using samples::block;
using testing::AllOf;
using testing::HasSubstr;

std::string verdictOn(const std::string& xml) {
  return refusalOf([&] { check(parseMsccl(xml, "file")); });
}

// An all-gather between two ranks, given the blocks that follow the copy of a rank's own chunk.
std::string verdictOnPair(const auto& blocksOf) {
  return verdictOn(samples::algo("allgather", 2, 2, false, [&](int rank) {
    return block(0, -1, -1, 0, {{"cpy", "i0", at('o', rank)}}) + blocksOf(1 - rank);
  }));
}

TEST(Checker, NamesTheStepsOfADeadlock) {
  EXPECT_EQ(verdictOnPair([](int peer) {
              return block(1, peer, peer, 0, {{"s"}, {"r", "i0", at('o', peer)}});
            }),
            "accepted");
  EXPECT_EQ(verdictOnPair([](int peer) {
              return block(1, peer, peer, 0, {{"r", "i0", at('o', peer)}, {"s"}});
            }),
            "deadlock: rank 0, block 1, step 0 (receive output 1 from rank 1) waits for rank 1, block 1, step 1 (send "
            "input 0 to rank 0), which waits for rank 1, block 1, step 0 (receive output 0 from rank 0), which waits "
            "for rank 0, block 1, step 1 (send input 0 to rank 1), which waits for the first");
}

TEST(Checker, NamesBothStepsOfARace) {
  const auto staged = [](int awaited) {
    return verdictOnPair([=](int peer) {
      return block(1, peer, peer, 0, {{"s"}, {"r", "i0", "s0"}}) +
             block(2, -1, -1, 0, {{"cpy", "s0", at('o', peer), 1, 1, awaited}});
    });
  };
  EXPECT_EQ(staged(1), "accepted");
  EXPECT_THAT(staged(0), AllOf(HasSubstr("race: "), HasSubstr("block 1, step 1 (receive scratch 0"),
                               HasSubstr("block 2, step 0 (copy scratch 0")));
  EXPECT_THAT(verdictOnPair([](int peer) {
                return block(1, peer, peer, 0, {{"s"}, {"r", "i0", at('o', peer)}, {"r", "i0", "s0"}}) +
                       block(2, peer, -1, 0, {{"s"}});
              }),
              HasSubstr("share a peer and a channel"));
}

TEST(Checker, SeesAnOrderThatOnlyMessagesGive) {
  // Rank 0 overwrites what it sends, with no dependency; but the answer cannot come before the question has left.
  const auto answered = [](bool afterQuestion) {
    return verdictOn(samples::algo("alltoall", 2, 2, true, [=](int rank) {
      if (rank == 0) return block(0, 1, -1, 0, {{"s", "i1"}}) + block(1, -1, 1, 0, {{"r", "i0", "i1"}});
      const samples::XmlStep question{"r", "i0", "s0"};
      const samples::XmlStep answer{"s", "i0"};
      return block(0, 0, 0, 0,
                   {afterQuestion ? question : answer, afterQuestion ? answer : question, {"cpy", "s0", "i0"}});
    }));
  };
  EXPECT_EQ(answered(true), "accepted");
  EXPECT_THAT(answered(false), HasSubstr("race: rank 0"));
}

TEST(Checker, AReceiveIsNotOrderedByTheMessageThatItHopesFor) {
  // Rank 1 sends its second message only after the first is answered. But block 2 may be the one that takes the first.
  const std::string xml = samples::algo("allgather", 2, 2, false, [](int rank) {
    const std::string own = block(0, -1, -1, 0, {{"cpy", "i0", at('o', rank)}});
    if (rank == 1) return own + block(1, 0, 0, 0, {{"s"}, {"r"}, {"s"}});
    return own + block(1, 1, 1, 0, {{"r", "i0", "o1"}, {"s"}}) + block(2, -1, 1, 0, {{"r", "i0", "s0"}});
  });
  EXPECT_THAT(verdictOn(xml), HasSubstr("share a peer and a channel"));
}

TEST(Checker, SaysWhatIsWrongWithAResult) {
  const std::string exchange = samples::pairsAllToAll(3, false);
  const std::string ring = samples::ringAllReduce(3, true);
  const std::vector<std::pair<std::string, std::string>> cases{
      {replaced(exchange, R"("s" srcbuf="i" srcoff="2")", R"("s" srcbuf="i" srcoff="3")"),
       "fed by rank 0, block 2, step 0 (send input 3 to rank 1), leaves input 3 of rank 0 in output 0, which needs "
       "input 2"},
      {replaced(exchange, R"("s" srcbuf="i")", R"("s" srcbuf="s")"), "reads a chunk that nothing has written"},
      {replaced(exchange, R"("cpy")", R"("nop")"), "rank 0 has no step that writes output 0"},
      {replaced(exchange, R"(type="s")", R"(type="nop")"),
       "has no other end: on channel 0, rank 0 sends 0 and rank 1 receives 1"},
      {replaced(exchange, R"(dstoff="2" cnt="1")", R"(dstoff="2" cnt="2")"), "which has another size"},
      {replaced(exchange, R"(dstoff="2")", R"(dstoff="6")"), "reaches past the output, which has 6 chunks"},
      {replaced(exchange, R"(send="1")", R"(send="0")"), "needs another of the ranks 0 to 2"},
      {replaced(exchange, R"(dstbuf="o" dstoff="0" cnt="2")", R"(dstbuf="i" dstoff="1" cnt="2")"),
       "writes chunks that it reads"},
      {replaced(ring, R"("rrs")", R"("rcs")"), "leaves a sum of input 2 that lacks rank 0"},
      {replaced(ring, R"("rcs")", R"("rrcs")"), "adds a chunk twice"},
      {replaced(samples::pairsAllReduce(3), R"("cpy")", R"("re")"), "reads a chunk that nothing has written"},
      {replaced(ring, R"(inplace="1")", R"(inplace="1" outofplace="1")"), "out of place: rank 0 has no step"},
  };
  for (const auto& [xml, words] : cases) EXPECT_THAT(verdictOn(xml), HasSubstr(words));
}

TEST(Checker, CountsEveryRankInAWideSum) {
  const std::string ring = samples::ringAllReduce(67, true);
  EXPECT_EQ(verdictOn(ring), "accepted");
  const size_t last = ring.find("<gpu id=\"65\"");
  EXPECT_THAT(verdictOn(ring.substr(0, last) + replaced(ring.substr(last), "\"rrs\"", "\"rcs\"")),
              HasSubstr("lacks rank 65"));
}

TEST(Checker, RefusesWhatIsPastItsLimitsBeforeItAllocates) {
  const std::string exchange = samples::pairsAllToAll(2, false);
  EXPECT_THAT(verdictOn(replaced(exchange, R"(s_chunks="4")", R"(s_chunks="2000000000")")),
              HasSubstr("over 16000000 chunks"));
  EXPECT_THAT(verdictOn(replaced(exchange, R"(loop="4")", R"(loop="9000000000000000000")")),
              HasSubstr("over 16000000 chunks"));
  EXPECT_THAT(refusalOf([] { Builtin::contenders(Partitions::inRuns(4, 2))[0].schedule(Partitions::inRuns(4096, 8)); }),
              HasSubstr("over 5000000 steps"));
}

// Runs a schedule with real values in a random order, and shares no code with the checker.
class Interpreter {
 public:
  Interpreter(const Schedule& schedule, std::mt19937& random) : schedule_(schedule), done_(schedule.steps.size()) {
    for (int rank = 0; rank < schedule.ranks; ++rank) {
      memory_.push_back({Words(schedule.inputChunks(), 0xbad), Words(schedule.outputChunks(), 0xbad),
                         Words(schedule.scratchChunks[rank], 0xbad)});
      for (uint64_t i = 0; i < schedule.inputChunks(); ++i) cell(rank, {BufferKind::kInput, 0}, i) = valueOf(rank, i);
    }
    for (StepId id = 0; id < done_.size(); ++id) priority_.push_back(id);
    std::ranges::shuffle(priority_, random);
  }

  bool givesTheRightResult() try {
    while (std::ranges::any_of(priority_, [&](StepId id) { return attempt(id); })) continue;
    for (const auto& [connection, queue] : wires_) {
      if (!queue.empty()) return false;
    }
    for (int rank = 0; rank < schedule_.ranks; ++rank) {
      if (memory_[rank][1] != expectedOutput(schedule_, rank, schedule_.chunksPerBlock)) return false;
    }
    return std::count(done_.begin(), done_.end(), false) == 0;
  } catch (const std::out_of_range&) {
    return false;
  }

 private:
  uint32_t& cell(int rank, ChunkAddress place, uint64_t i) {
    if (place.buffer == BufferKind::kInput && schedule_.inPlace) {
      return memory_[rank][1].at(schedule_.homeBlock(rank) * schedule_.chunksPerBlock + place.chunk + i);
    }
    return memory_[rank][static_cast<size_t>(place.buffer)].at(place.chunk + i);
  }

  // A receive takes its place in the queue as soon as it may, and its message later.
  bool attempt(StepId id) {
    const Step& step = schedule_.steps[id];
    if (done_[id] || !std::ranges::all_of(step.after, [&](StepId earlier) -> bool { return done_[earlier]; }))
      return false;
    Words values;
    for (uint64_t i = 0; step.reads() && i < step.count; ++i) values.push_back(cell(step.rank, step.from, i));
    if (step.action == StepAction::kSend) wires_[{step.rank, step.peer, step.channel}].push_back(values);
    if (step.action == StepAction::kReceive) {
      std::deque<Words>& wire = wires_[{step.peer, step.rank, step.channel}];
      std::deque<StepId>& posted = posted_[{step.peer, step.rank, step.channel}];
      if (std::ranges::count(posted, id) == 0) return posted.push_back(id), true;
      if (posted.front() != id || wire.empty() || wire.front().size() != step.count) return false;
      posted.pop_front();
      values = wire.front();
      wire.pop_front();
    }
    for (uint64_t i = 0; step.writes() && i < step.count; ++i) {
      uint32_t& target = cell(step.rank, step.to, i);
      target = values[i] + (step.action == StepAction::kSum ? target : 0);
    }
    done_[id] = true;
    return true;
  }

  const Schedule& schedule_;
  std::vector<std::array<Words, 3>> memory_;
  std::map<std::array<int, 3>, std::deque<Words>> wires_;
  std::map<std::array<int, 3>, std::deque<StepId>> posted_;
  std::vector<StepId> priority_;
  std::vector<bool> done_;
};

void mutate(Schedule& schedule, std::mt19937& random) {
  const auto below = [&](uint64_t limit) { return random() % limit; };
  Step& step = schedule.steps[below(schedule.steps.size())];
  StepId sibling = 0;
  do {
    sibling = below(schedule.steps.size());
  } while (schedule.steps[sibling].rank != step.rank);
  Step& other = schedule.steps[sibling];
  const std::vector<std::function<void()>> mutations{
      [&] { step.from.chunk = below(schedule.outputChunks()); },
      [&] { step.to.chunk = below(schedule.outputChunks()); },
      [&] { step.from.buffer = static_cast<BufferKind>(below(3)); },
      [&] { step.to.buffer = static_cast<BufferKind>(below(3)); },
      [&] { step.count = 1 + below(4); },
      [&] { step.peer = below(schedule.ranks); },
      [&] { step.channel = below(2); },
      [&] { step.action = static_cast<StepAction>(below(5)); },
      [&] { step.after.clear(); },
      [&] { step.after.resize(below(step.after.size() + 1)); },
      [&] { step.after.push_back(sibling); },
      [&] { std::swap(step.after, other.after); },
      [&] { std::swap(step.peer, other.peer); },
      [&] { std::swap(step.to, other.to); },
      [&] { schedule.add(step); },
  };
  mutations[below(mutations.size())]();
}

std::vector<Schedule> validSchedules() {
  std::vector<Schedule> schedules;
  for (const std::string& xml : samples::all(3)) schedules.push_back(parseMsccl(xml, "file"));
  const Partitions partitions(std::array<uint64_t, 5>{0, 1, 0, 1, 1});
  for (const Builtin& builtin : Builtin::contenders(partitions)) schedules.push_back(builtin.schedule(partitions));
  return schedules;
}

TEST(Checker, RefusesEveryMutationThatChangesTheResult) {
  constexpr int kMutantsEach = 600;
  constexpr int kOrdersEach = 12;
  std::mt19937 random(20'261'229);
  int accepted = 0;
  int wrong = 0;
  for (const Schedule& valid : validSchedules()) {
    ASSERT_TRUE(Interpreter(valid, random).givesTheRightResult()) << valid.name;
    for (int number = 0; number < kMutantsEach; ++number) {
      Schedule mutant = valid;
      for (int changes = 1 + number % 3 / 2; changes > 0; --changes) mutate(mutant, random);
      const std::string verdict = refusalOf([&] { check(mutant); });
      SCOPED_TRACE(text("{}, mutant {}: {}", valid.name, number, verdict));
      if (verdict != "accepted") {
        ASSERT_THAT(verdict, HasSubstr("rank "));
        wrong += Interpreter(mutant, random).givesTheRightResult() ? 0 : 1;
        continue;
      }
      ++accepted;
      for (int order = 0; order < kOrdersEach; ++order) ASSERT_TRUE(Interpreter(mutant, random).givesTheRightResult());
      expectRight(lower(mutant, check(mutant)), 7, number % 2 == 0);
    }
  }
  std::printf("%d mutants gave a wrong result and were refused; %d were accepted and right\n", wrong, accepted);
  EXPECT_GT(wrong, 1000);
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace braid::collective
