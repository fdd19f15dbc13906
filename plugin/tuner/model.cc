#include "tuner/model.h"

#include <algorithm>

#include "tuner/curve.h"

namespace braid::tuner {
namespace {

constexpr uint64_t kLatencyBoundBytes = 4 << 10;  // below it, size makes little difference

// Only the count of partitions differs, or inside one the count of ranks.
bool areAlike(const Shape& a, const Shape& b) {
  const bool equallyWide = int64_t{a.ranks} * b.partitions == int64_t{b.ranks} * a.partitions;
  return a.span == b.span && (a.span == Span::kInside || equallyWide);
}

int detailOf(const Curve& curve) {
  return 4 * curve.method.has_value() + 2 * curve.op.has_value() + curve.span.has_value();
}

// `share` of the way from one to the other.
Estimate blend(const Estimate& from, const Estimate& to, double share, Basis atBest) {
  return {from.us + share * (to.us - from.us), share < 0.5 ? from.channels : to.channels,
          std::max({from.basis, to.basis, atBest})};
}

double shareOf(uint64_t value, uint64_t from, uint64_t to) {
  return static_cast<double>(value - from) / static_cast<double>(to - from);
}

}  // namespace

std::string_view nameOf(Basis basis) {
  constexpr std::array<std::string_view, 4> kNames{"measured", "interpolated", "extrapolated", "borrowed"};
  return kNames[static_cast<size_t>(basis)];
}

std::optional<Model> Model::of(const Profile& profile, const Shape& shape, Op op, std::optional<Method> method) {
  Model model(shape, op, method);
  for (const Curve& curve : profile.curves) model.consider(curve);
  for (const Table& table : profile.tables) model.consider(table, {});
  if (model.below_ != nullptr || model.above_ != nullptr) return model;
  if (model.curve_ == nullptr) return std::nullopt;
  model.borrowed_ = model.curve_->method != method || !model.curve_->op || shape.width() > profile.partitionSize;
  return model;
}

std::optional<Model> Model::ofSchedule(const Profile& profile, const Shape& shape, std::string_view schedule) {
  Model model(shape, Op::kAllToAll, std::nullopt);
  for (const Curve& curve : profile.curves) model.consider(curve);
  for (const Table& table : profile.tables) model.consider(table, schedule);
  if (model.below_ == nullptr && model.above_ == nullptr) return std::nullopt;
  return model;
}

void Model::consider(const Curve& curve) {
  const bool applies = shape_.span != Span::kInside && curve.span.value_or(shape_.span) == shape_.span &&
                       curve.op.value_or(op_) == op_ && (!curve.method || curve.method == method_);
  if (applies && (curve_ == nullptr || detailOf(curve) > detailOf(*curve_))) curve_ = &curve;
}

void Model::consider(const Table& table, std::string_view schedule) {
  if (table.op != op_ || table.method != method_ || table.schedule != schedule || !areAlike(table.shape, shape_))
    return;
  const int ranks = table.shape.ranks;
  if (ranks <= shape_.ranks && (below_ == nullptr || ranks > below_->shape.ranks)) below_ = &table;
  if (ranks >= shape_.ranks && (above_ == nullptr || ranks < above_->shape.ranks)) above_ = &table;
}

Estimate Model::estimate(uint64_t bytes) const {
  if (below_ == nullptr && above_ == nullptr) {
    return {curveUs(shape_, bytes), 0, borrowed_ ? Basis::kBorrowed : Basis::kExtrapolated};
  }
  if (below_ == above_) return read(*below_, bytes);
  if (below_ == nullptr || above_ == nullptr) {
    return {carry(below_ != nullptr ? *below_ : *above_, bytes).us, 0, Basis::kExtrapolated};
  }
  return blend(carry(*below_, bytes), carry(*above_, bytes),
               shareOf(shape_.ranks, below_->shape.ranks, above_->shape.ranks), Basis::kInterpolated);
}

bool Model::covers(uint64_t bytes) const {
  const auto misses = [&](const Table* table) {
    return table != nullptr && (bytes < table->points.front().bytes || bytes > table->points.back().bytes);
  };
  return (below_ != nullptr || above_ != nullptr) && !misses(below_) && !misses(above_);
}

double Model::curveUs(const Shape& shape, uint64_t bytes) const {
  if (curve_ == nullptr) return 1;
  constexpr double kLeastUs = 1e-9;  // it is divided by
  return std::max(microseconds(*curve_, Work::of(op_, method_, shape, bytes, curve_->chunkBytes)), kLeastUs);
}

Estimate Model::read(const Table& table, uint64_t bytes) const {
  const auto at = [](const Point& point) { return Estimate{point.us, point.channels, Basis::kMeasured}; };
  const auto next = std::ranges::lower_bound(table.points, bytes, {}, &Point::bytes);
  if (next == table.points.begin()) {
    const bool alike = next->bytes <= kLatencyBoundBytes || bytes >= next->bytes / 2;
    // The collective library's engines differ too much in their fixed costs for that.
    if (alike && op_ == Op::kAllToAll && bytes < next->bytes) return {next->us, 0, Basis::kExtrapolated};
    return alike ? at(*next) : Estimate{next->us, 0, Basis::kBorrowed};
  }
  const Point& last = *(next - 1);
  if (next != table.points.end()) {
    return blend(at(last), at(*next), shareOf(bytes, last.bytes, next->bytes), Basis::kMeasured);
  }
  const double growth = curve_ != nullptr ? curveUs(table.shape, bytes) / curveUs(table.shape, last.bytes)
                                          : static_cast<double>(bytes) / static_cast<double>(last.bytes);
  return {last.us * growth, 0, Basis::kExtrapolated};
}

Estimate Model::carry(const Table& table, uint64_t bytes) const {
  Estimate estimate = read(table, bytes);
  estimate.us *= curveUs(shape_, bytes) / curveUs(table.shape, bytes);
  return estimate;
}

}  // namespace braid::tuner
