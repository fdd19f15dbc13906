// The consumer of the FIFO's tests. A trigger holds its producer's number, and how many that has pushed before.
#pragma once

#include <thread>
#include <vector>

#include "collectives/offload/trigger_queue.h"

namespace braid::offload {

struct TriggerTally {
  uint64_t wrong = 0;  // lost, repeated, out of order or left over
  uint64_t timesFull = 0;
};

// It lets the FIFO fill each time that it has taken `fillEvery` more.
inline TriggerTally consume(TriggerQueue& queue, uint64_t producers, uint64_t each, uint64_t fillEvery) {
  TriggerTally tally;
  std::vector<uint64_t> next(producers);
  for (uint64_t taken = 0; taken < producers * each; ++taken) {
    if (taken % fillEvery == 0 && taken + queue.capacity() <= producers * each) {
      queue.release();
      while (!queue.peek(queue.capacity() - 1)) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::microseconds(100));  // time for a producer to overrun it
      ++tally.timesFull;
    }
    std::optional<trigger::Trigger> trigger = queue.peek();
    if (!trigger || taken % 256 == 0) queue.release();
    for (; !trigger; trigger = queue.peek()) std::this_thread::yield();
    if (trigger->first >= producers || trigger->second != next[trigger->first]++) ++tally.wrong;
    queue.pop();
  }
  queue.release();
  if (queue.peek()) ++tally.wrong;
  return tally;
}

}  // namespace braid::offload
