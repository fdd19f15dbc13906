// Chooses for one communicator. It depends only on facts that are equal on all its ranks.
#pragma once

#include "tuner/tuning.h"

namespace braid::tuner {

class Tuner {
 public:
  Tuner(const Tuning& tuning, const Layout& layout);

  const Shape& shape() const { return shape_; }

  // One of the offer's methods, or nothing if NCCL's choice stands. It allocates nothing.
  std::optional<Choice> choose(const Call& call, const Offer& offer) const noexcept;

 private:
  Shape shape_;
};

}  // namespace braid::tuner
