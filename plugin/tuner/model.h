// Predicts one method's time on one shape.
//
// A table gives the times that were measured. Across partitions, the S-curve carries them to other shapes and to
// sizes beyond the table, or stands alone. It uses only + - * and /, which every CPU rounds alike.
#pragma once

#include "tuner/profile.h"

namespace braid::tuner {

// How far an estimate is from a measurement, nearest first.
enum class Basis : uint8_t {
  kMeasured,      // on this shape, at this size or on both sides of it
  kInterpolated,  // between two shapes
  kExtrapolated,
  kBorrowed,  // from constants that know no algorithm, narrower partitions or far larger sizes: no evidence
};

std::string_view nameOf(Basis basis);

struct Estimate {
  double us;
  int channels;
  Basis basis;
};

// It refers to its profile.
class Model {
 public:
  // Nothing if the profile cannot tell. All-to-all has no method.
  static std::optional<Model> of(const Profile& profile, const Shape& shape, Op op, std::optional<Method> method);
  // An all-to-all of the collective library's. Only tables can tell, and NCCL's curve carries them to other shapes.
  static std::optional<Model> ofSchedule(const Profile& profile, const Shape& shape, std::string_view schedule);

  Estimate estimate(uint64_t bytes) const;
  // Whether it has tables, and each has measured this size or on both sides of it.
  bool covers(uint64_t bytes) const;

  // Null inside one partition, and in a profile that has only tables.
  const Curve* curve() const { return curve_; }
  // The curve's own time, uncorrected by any table. 1 if there is no curve.
  double curveUs(const Shape& shape, uint64_t bytes) const;

 private:
  Model(const Shape& shape, Op op, std::optional<Method> method) : shape_(shape), op_(op), method_(method) {}

  void consider(const Curve& curve);
  void consider(const Table& table, std::string_view schedule);
  Estimate read(const Table& table, uint64_t bytes) const;
  Estimate carry(const Table& table, uint64_t bytes) const;

  Shape shape_;
  Op op_;
  std::optional<Method> method_;
  const Curve* curve_ = nullptr;
  const Table* below_ = nullptr;  // the nearest with no more ranks
  const Table* above_ = nullptr;  // and with no fewer
  bool borrowed_ = false;
};

}  // namespace braid::tuner
