// Put, signal, wait and quiet from your own CUDA kernel. Get the braidDevice from braidDeviceGet, in braid/braid.h.
//
// - Any thread may call them at any time. One thread's calls to one peer keep their order, as do those of threads that
//   have synchronised with each other.
// - A bad argument, a lost peer or a timeout fails the communicator, with the cause on standard error. Then put and
//   signal do nothing, and wait and quiet return false.
#ifndef BRAID_DEVICE_H_
#define BRAID_DEVICE_H_

#include "braid/trigger.h"

namespace braid {
namespace trigger {

BRAID_ANYWHERE uint64_t header(Kind kind, int peer) {
  return static_cast<uint64_t>(kind) << kKindShift | static_cast<uint64_t>(peer) << kPeerShift;
}

BRAID_ANYWHERE void send(braidDevice* device, Kind kind, int peer, uint64_t fields, uint64_t second) {
  Fifo& fifo = device->fifos[workerFor(peer, device->rank, device->ranks, device->workers)];
  push(fifo, {header(kind, peer) | fields, second}, device->fault);
}

BRAID_ANYWHERE bool accept(braidDevice* device, int peer, bool othersFit) {
  if (othersFit && peer >= 0 && peer < device->ranks) return true;
  push(device->fifos[0], {header(Kind::kPut, kBadPeer), 0}, device->fault);
  return false;
}

BRAID_ANYWHERE bool isSignal(int index, uint64_t value) { return index >= 0 && index < kSignals && value < kLapBit; }

BRAID_ANYWHERE bool isPlace(int window, uint64_t offset, uint64_t bytes) {
  return window >= 0 && window < kWindows && offset <= kOffsets && bytes <= kOffsets - offset;
}

BRAID_ANYWHERE bool await(braidDevice* device, int source, int index, uint64_t value) {
  constexpr uint64_t kAskEveryNs = 100'000'000;
  const uint64_t* const word = device->signals + source * kWordsForRank + index;
  const uint64_t start = nanoseconds();
  for (uint64_t asked = start; look(word) < value; relax()) {
    const uint64_t now = nanoseconds();
    if (now - asked < kAskEveryNs) continue;
    if (look(device->fault) != 0) return false;
    const uint64_t overdue = now - start > device->timeoutNs ? 1 : 0;
    send(device, Kind::kWaiting, source, overdue << kSourceShift | index, value);
    asked = now;
  }
  fence();
  return true;
}

}  // namespace trigger

// Writes bytes of this rank's window `from` into `peer`'s window `to`. Leave the source alone until a quiet.
// If other threads wrote it, synchronise with them first. Puts do not order each other.
BRAID_ANYWHERE void put(braidDevice* device, int peer, int to, uint64_t toOffset, int from, uint64_t fromOffset,
                        uint64_t bytes) {
  using namespace trigger;
  if (!accept(device, peer, isPlace(to, toOffset, bytes) && isPlace(from, fromOffset, bytes))) return;
  const uint64_t windows = static_cast<uint64_t>(to) << kTargetShift | static_cast<uint64_t>(from) << kSourceShift;
  for (uint64_t done = 0; done < bytes; done += kLongestPut) {
    const uint64_t part = bytes - done < kLongestPut ? bytes - done : kLongestPut;
    send(device, Kind::kPut, peer, windows | (toOffset + done), part << kBytesShift | (fromOffset + done));
  }
}

// Sets word `index`, of the 64 that `peer` has for this rank, once all earlier puts to that peer have landed.
// The words start at 0. A value has 63 bits.
BRAID_ANYWHERE void signal(braidDevice* device, int peer, int index, uint64_t value) {
  using namespace trigger;
  if (accept(device, peer, isSignal(index, value))) send(device, Kind::kSignal, peer, index, value);
}

// Waits until `source` has set word `index` to `value` or more. What it put before that is then visible to this thread.
[[nodiscard]] BRAID_ANYWHERE bool wait(braidDevice* device, int source, int index, uint64_t value) {
  using namespace trigger;
  return accept(device, source, isSignal(index, value)) && await(device, source, index, value);
}

// Waits until all earlier puts and signals have left, so that their sources may be written again.
// Unlike NVSHMEM's quiet, this is local completion: only a signal tells the peer that they have landed.
[[nodiscard]] BRAID_ANYWHERE bool quiet(braidDevice* device) {
  using namespace trigger;
  uint64_t tickets[kMostWorkers] = {};
  for (int worker = 0; worker < device->workers; ++worker) {
    tickets[worker] = push(device->fifos[worker], {header(Kind::kQuiet, 0), 0}, device->fault);
  }
  for (int worker = 0; worker < device->workers; ++worker) {
    for (; look(&device->fifos[worker].progress->quietUpTo) < tickets[worker]; relax()) {
      if (look(device->fault) != 0) return false;
    }
  }
  fence();
  return true;
}

}  // namespace braid

#endif  // BRAID_DEVICE_H_
