// Chooses for one communicator. It depends only on facts that are equal on all its ranks.
#pragma once

#include "tuner/model.h"
#include "tuner/tuning.h"

namespace braid::tuner {

// How many times as long NCCL's favourite must be expected to take, for another method to replace it.
double marginFor(Basis basis);

struct Verdict {
  std::optional<Choice> choice;  // one of the offer's methods, or nothing if NCCL's choice stands
  const Rule* rule = nullptr;    // that made the choice, if one did
  std::string_view whyNone;
};

class Tuner {
 public:
  Tuner(const Tuning& tuning, const Layout& layout);

  const Shape& shape() const { return shape_; }

  // These allocate nothing.
  Verdict judge(const Call& call, const Offer& offer) const noexcept;
  std::optional<Choice> choose(const Call& call, const Offer& offer) const noexcept {
    return judge(call, offer).choice;
  }

 private:
  struct Knot {
    float us;
    uint8_t channels;
    Basis basis;
  };

  // One collective's estimates, worked out ahead at fixed sizes.
  struct Chart {
    std::vector<Method> methods;
    std::vector<Knot> knots;  // for each size, one for each method
    std::vector<Rule> rules;
    std::string_view whyNoMethods;
  };

  void draw(Chart& chart, const Tuning& tuning, Op op) const;
  // The first rule that matches with a method on offer, which comes before the profile. Null if none does.
  const Rule* ruleFor(const Call& call, const Offer& offer) const noexcept;

  Shape shape_;
  std::array<Chart, kTunedOps> charts_;
};

}  // namespace braid::tuner
