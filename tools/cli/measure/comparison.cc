#include "cli/measure/comparison.h"

#include "cli/measure/sampling.h"
#include "cli/shared/chart.h"
#include "common/text.h"

namespace braid::measure {
namespace {

constexpr double kNoise = 1.1;  // two runs of one job differ by about this much

// A disturbance only ever lengthens a round, so the winner's usual round must beat the loser's best.
bool beats(const std::vector<double>& winnerUs, const std::vector<double>& loserUs) {
  return median(winnerUs) < std::ranges::min(loserUs) && kNoise * median(winnerUs) < median(loserUs);
}

std::string describe(const std::vector<SizeComparison>& sizes, Difference difference) {
  const auto differs = [&](const SizeComparison& size) { return size.difference() == difference; };
  const auto label = [](const SizeComparison& size) { return bytesLabel(static_cast<double>(size.bytes)); };
  std::string ranges;
  double most = 0;
  for (auto first = sizes.begin(); (first = std::find_if(first, sizes.end(), differs)) != sizes.end();) {
    const auto end = std::find_if_not(first, sizes.end(), differs);
    appendItem(ranges, first + 1 == end ? label(*first) : text("{} to {}", label(*first), label(end[-1])));
    for (; first != end; ++first) most = std::max({most, first->speedup(), 1 / first->speedup()});
  }
  return text("up to {:.2f} times as {} at {}", most, difference == Difference::kFaster ? "fast" : "slow", ranges);
}

constexpr double kChartWidth = 320;
constexpr double kChartHeight = 200;
constexpr Stroke kMedianStroke{"#0072b2", 2};
constexpr Stroke kRoundStroke{"#9ccbe6", 1};
constexpr Stroke kParityStroke{"#555555", 1};

std::string drawSpeedups(const SpeedComparison& comparison) {
  using Point = std::pair<double, double>;  // bytes, and a speedup
  std::vector<Point> medians;
  std::vector<Point> rounds;
  for (const SizeComparison& size : comparison.sizes) {
    medians.emplace_back(size.bytes, size.speedup());
    for (const double us : size.candidateUs) rounds.emplace_back(size.bytes, median(size.baselineUs) / us);
  }
  const auto [least, most] = std::ranges::minmax(rounds, {}, &Point::second);
  const LogAxis sizes(2, medians.front().first, medians.back().first);
  const LogAxis speedups(2, std::min(least.second, 0.5), std::max(most.second, 2.0));
  const auto placed = [&](const std::vector<Point>& points) {
    std::vector<ChartPoint> places;
    places.reserve(points.size());
    for (const auto& [bytes, speedup] : points) places.push_back({sizes.fraction(bytes), speedups.fraction(speedup)});
    return places;
  };
  LineChart chart(kChartWidth, kChartHeight, sizes.ticks(4, bytesLabel),
                  speedups.ticks(8, [](double speedup) { return text("{:g}×", speedup); }));
  chart.addLine(std::array{ChartPoint{0, speedups.fraction(1)}, ChartPoint{1, speedups.fraction(1)}}, kParityStroke);
  chart.addDots(placed(rounds), kRoundStroke);
  chart.addLine(placed(medians), kMedianStroke);
  return chart.svg();
}

}  // namespace

double SizeComparison::speedup() const { return median(baselineUs) / median(candidateUs); }

Difference SizeComparison::difference() const {
  if (beats(candidateUs, baselineUs)) return Difference::kFaster;
  return beats(baselineUs, candidateUs) ? Difference::kSlower : Difference::kNone;
}

bool SpeedComparison::has(Difference difference) const {
  return std::ranges::count(sizes, difference, &SizeComparison::difference) != 0;
}

std::string describe(const SpeedComparison& comparison) {
  std::string words;
  for (const Difference difference : {Difference::kFaster, Difference::kSlower}) {
    if (comparison.has(difference)) appendItem(words, describe(comparison.sizes, difference), "; ");
  }
  return words.empty() ? "no difference beyond the noise" : words;
}

std::string plotSpeedups(std::string_view title, std::span<const SpeedComparison> comparisons) {
  ChartGrid grid(kChartWidth, kChartHeight, /*columns=*/2);
  grid.legend().add("median", kMedianStroke, Legend::Symbol::kLine);
  grid.legend().add("each round", kRoundStroke, Legend::Symbol::kDot);
  grid.legend().add("no difference; above it is faster", kParityStroke, Legend::Symbol::kLine);
  for (const SpeedComparison& comparison : comparisons) grid.add(nameOf(comparison.op), drawSpeedups(comparison));
  return grid.page(title);
}

}  // namespace braid::measure
