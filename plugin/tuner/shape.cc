#include "tuner/shape.h"

#include <algorithm>
#include <array>

#include "common/text.h"

namespace braid::tuner {

Layout Layout::even(int ranks, int domains) { return {ranks, domains, ranks / domains, (ranks - 1) / domains + 1}; }

std::string_view nameOf(Span span) {
  constexpr std::array<std::string_view, 3> kNames{"inside", "whole", "parts"};
  return kNames[static_cast<size_t>(span)];
}

Shape Shape::of(const Layout& layout, std::optional<int> setSize, int usualSize) {
  const int partitions = setSize ? (layout.ranks - 1) / *setSize + 1 : layout.domains;
  if (partitions == 1) return {Span::kInside, 1, layout.ranks};
  const bool full = setSize ? layout.ranks % *setSize == 0 : layout.fewest >= std::max(layout.most, usualSize);
  return {full ? Span::kWhole : Span::kParts, partitions, layout.ranks};
}

std::string Shape::describe() const {
  if (span == Span::kInside) return text("{} rank{} inside one partition", ranks, ranks == 1 ? "" : "s");
  if (span == Span::kWhole) return text("{} ranks across {} whole partitions", ranks, partitions);
  return text("{} ranks across parts of {} partitions", ranks, partitions);
}

}  // namespace braid::tuner
