// Checked messages on one connection, through buffers that are reused as soon as they are free.
#pragma once

#include <deque>

#include "net/engine.h"
#include "random.h"

namespace braid::fabric {

// A rank's buffers, which all its connections share. A free one is blank, so a late write shows, and a late read sends
// wrong bytes.
class Pool {
 public:
  static constexpr size_t kSlotBytes = 160 << 10;
  static constexpr size_t kSlots = 32;

  Pool();
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  std::span<std::byte> all() const { return {pages_, kSlots * kSlotBytes}; }

  // The one that was freed last, as a rule. Throws if it is not blank.
  std::byte* take(Random& random);
  // Blanks its first `used` bytes.
  void giveBack(std::byte* slot, size_t used);
  // Throws unless all that are free are blank.
  void requireBlank() const;

 private:
  void requireBlank(const std::byte* slot) const;

  std::byte* pages_;
  std::vector<std::byte*> free_;
  size_t longest_ = 0;  // of the messages so far
};

class Flow {
 public:
  struct Shape {
    size_t window = 4;  // at most 5, for a pool to serve three flows each way
    size_t smallest = 32 << 10;
    size_t largest = 32 << 10;
    size_t messages = SIZE_MAX;
  };

  struct End {
    int rank = 0;
    Pool* pool = nullptr;
    Comm* connection = nullptr;
    Memory* memory = nullptr;
    std::deque<std::pair<Request*, std::byte*>> requests;
    size_t done = 0;
    bool holdsBack = false;  // it posts nothing
  };

  Flow(const Shape& first, Random& random) : shape(first), random_(random), salt_(random.below(1 << 30)) {}

  // Both return whether anything happened, and throw on a wrong size or byte, or on the plugin's error.
  bool send();
  bool receive();
  bool isDone(const End& end) const { return end.done == shape.messages; }
  // Posts nothing beyond what either end has.
  void wrapUp() { shape.messages = std::max(out.done + out.requests.size(), in.done + in.requests.size()); }

  Shape shape;
  End out;
  End in;

 private:
  std::span<const std::byte> content(size_t message) const;
  bool mayPost(const End& end) const;

  Random& random_;
  const uint64_t salt_;
  std::byte* ready_ = nullptr;  // a message that was declined
};

}  // namespace braid::fabric
