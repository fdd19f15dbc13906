#include "cli/tune/fit.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <tuple>

#include "common/text.h"
#include "tuner/curve.h"

namespace braid::tune {
namespace {

// For launch, round trip, chunk and wire, in this order.
using Terms = std::array<double, 4>;

constexpr int kSweeps = 20'000;
constexpr double kMostGigabytesPerSecond = 1e6;  // for sizes too small to show a bandwidth

// Least squares with no negative unknown, by coordinate descent on the normal equations.
class LeastSquares {
 public:
  // Each row is divided by its time, so that a microsecond's collective weighs as much as a second's.
  void add(const Terms& terms, double us) {
    for (size_t i = 0; i < terms.size(); ++i) {
      for (size_t j = 0; j < terms.size(); ++j) products_[i][j] += terms[i] * terms[j] / (us * us);
      sums_[i] += terms[i] / us;
    }
  }

  Terms solve() const {
    Terms costs{};
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      // Where terms cannot be told apart, the first takes the cost. The wire and round trips carry over best.
      for (const size_t i : {3, 1, 0, 2}) {
        const double unexplained = sums_[i] - std::inner_product(costs.begin(), costs.end(), products_[i].begin(), 0.0);
        if (products_[i][i] > 0) costs[i] = std::max(0.0, costs[i] + unexplained / products_[i][i]);
      }
    }
    return costs;
  }

 private:
  std::array<Terms, 4> products_{};
  Terms sums_{};
};

}  // namespace

double rounded(double value) {
  const std::string digits = text("{:.4g}", value);
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

std::vector<tuner::Curve> fitCurves(std::span<const tuner::Table> tables) {
  std::map<std::tuple<tuner::Span, tuner::Op, std::optional<tuner::Method>>, LeastSquares> fits;
  const uint64_t chunkBytes = tuner::Curve().chunkBytes;
  for (const tuner::Table& table : tables) {
    if (table.shape.span == tuner::Span::kInside || !table.schedule.empty()) continue;
    LeastSquares& fit = fits[{table.shape.span, table.op, table.method}];
    for (const tuner::Point& point : table.points) {
      const auto work = tuner::Work::of(table.op, table.method, table.shape, point.bytes, chunkBytes);
      fit.add({1, work.roundTrips, work.chunks, work.wireBytes}, point.us);
    }
  }
  std::vector<tuner::Curve> curves;
  for (const auto& [key, fit] : fits) {
    const auto [span, op, method] = key;
    const auto [launch, roundTrip, chunk, byte] = fit.solve();
    const auto microseconds = [](double us) { return us < 1e-3 ? 0 : rounded(us); };
    curves.push_back({span, op, method, microseconds(launch), microseconds(roundTrip), microseconds(chunk), chunkBytes,
                      rounded(1 / std::max(byte * 1e3, 1 / kMostGigabytesPerSecond))});
  }
  return curves;
}

}  // namespace braid::tune
