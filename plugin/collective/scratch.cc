#include "collective/scratch.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace braid::collective {

Scratch::~Scratch() {
  for (const Arena& arena : arenas_) {
    if (arena.used && !arena.vacant) cuda_.eventSynchronize(arena.lastUse);
    for (const cu::Address block : arena.blocks) cuda_.free(block);
    if (arena.lastUse != nullptr) cuda_.eventDestroy(arena.lastUse);
  }
}

std::byte* Scratch::acquire(size_t bytes, cu::Stream stream) {
  Arena& arena = arenaFor(cuda_.captureOf(stream));
  if (arena.lastUse == nullptr) {
    cuda_.check(cuda_.eventCreate(&arena.lastUse, cu::kEventWithoutTiming), "create an event");
  }
  if (bytes > arena.bytes) grow(arena, bytes);
  // Even on the same stream as before: one handle stands for each thread's own, and handles are used again.
  if (arena.used) cuda_.check(cuda_.streamWaitEvent(stream, arena.lastUse, 0), "wait for the scratch memory");
  held_ = &arena;
  holder_ = stream;
  return bytes == 0 ? nullptr : reinterpret_cast<std::byte*>(arena.blocks.back());
}

void Scratch::release() noexcept {
  Arena* const arena = std::exchange(held_, nullptr);
  // It fails only on a stream that can run nothing more.
  if (arena != nullptr) arena->used |= cuda_.eventRecord(arena->lastUse, holder_) == cu::kSuccess;
}

Scratch::Arena& Scratch::arenaFor(const Capture& capture) {
  const bool captured = capture.graph != nullptr;
  auto arena = std::ranges::find_if(arenas_, [&](const Arena& candidate) {
    return captured == (candidate.vacant != nullptr) && candidate.capture == capture.id;
  });
  if (arena != arenas_.end()) return *arena;
  if (!captured) return arenas_.emplace_back();

  arena = std::ranges::find_if(arenas_, [](const Arena& candidate) { return candidate.vacant && *candidate.vacant; });
  if (arena == arenas_.end()) arena = arenas_.insert(arena, {.vacant = std::make_shared<std::atomic<bool>>(true)});
  tieToGraph(*arena, capture);
  return *arena;
}

void Scratch::tieToGraph(Arena& arena, const Capture& capture) const {
  const auto vacant = std::make_shared<std::atomic<bool>>(false);
  cuda_.whenGraphIsGone(capture, [vacant] { *vacant = true; });
  arena.capture = capture.id;
  arena.vacant = vacant;
  arena.used = false;
}

// By at least as much again, so that the outgrown blocks together stay smaller than the last.
void Scratch::grow(Arena& arena, size_t bytes) const {
  constexpr size_t kPage = 2 << 20;
  bytes = std::max((bytes + kPage - 1) / kPage * kPage, 2 * arena.bytes);
  arena.blocks.reserve(arena.blocks.size() + 1);
  cu::Address block = 0;
  if (const cu::Result result = cuda_.allocate(&block, bytes); result != cu::kSuccess) {
    throw Error(Fault::kSystem, "cannot allocate {} MiB of scratch on the GPU: {}; leave more free, or set {}",
                bytes >> 20, cuda_.nameOf(result), "BRAID_ALLTOALL=nccl");
  }
  arena.blocks.push_back(block);
  arena.bytes = bytes;
}

}  // namespace braid::collective
