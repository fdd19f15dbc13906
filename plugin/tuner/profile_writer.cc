#include <algorithm>

#include "common/text.h"
#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

std::string tomlString(std::string_view raw) {
  std::string escaped;
  for (const unsigned char byte : validUtf8(raw)) {
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += byte < 0x20 || byte == 0x7f ? text("\\u{:04x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return '"' + escaped + '"';
}

// The two zeros are equal, so they need one spelling.
double unsignedZero(double value) { return value == 0 ? 0 : value; }

std::string nameLine(std::string_view key, auto value) { return text("{} = \"{}\"\n", key, nameOf(value)); }

std::string methodLines(std::optional<Method> method) {
  return method ? nameLine("algorithm", method->algorithm) + nameLine("protocol", method->protocol) : "";
}

std::string arrayLine(std::string_view key, const std::vector<Point>& points, auto Point::*member) {
  std::string list;
  for (const Point& point : points) appendItem(list, text("{}", point.*member));
  return text("{} = [{}]\n", key, list);
}

std::string formatCurve(const Curve& curve) {
  std::string out = "\n[[curve]]\n";
  if (curve.span) out += nameLine("class", *curve.span);
  if (curve.op) out += nameLine("op", *curve.op);
  out += methodLines(curve.method);
  out += text("launch_us = {}\nround_trip_us = {}\n", unsignedZero(curve.launchUs), unsignedZero(curve.roundTripUs));
  if (curve.chunkUs != 0) out += text("chunk_us = {}\n", curve.chunkUs);
  if (curve.chunkBytes != Curve().chunkBytes) out += text("chunk_bytes = {}\n", curve.chunkBytes);
  return out + text("gigabytes_per_second = {}\n", curve.gigabytesPerSecond);
}

bool isOfSchedule(const Table& table) { return !table.schedule.empty(); }

std::string formatTable(const Table& table) {
  std::string out = "\n[[table]]\n" + nameLine("class", table.shape.span);
  out += text("ranks = {}\npartitions = {}\n", table.shape.ranks, table.shape.partitions);
  out += nameLine("op", table.op) + methodLines(table.method);
  if (isOfSchedule(table)) out += text("schedule = {}\n", tomlString(table.schedule));
  out += arrayLine("bytes", table.points, &Point::bytes) + arrayLine("us", table.points, &Point::us);
  if (std::ranges::any_of(table.points, &Point::channels)) out += arrayLine("channels", table.points, &Point::channels);
  return out;
}

}  // namespace

std::string formatProfile(const Profile& profile) {
  std::string out = text("version = {}\n", std::ranges::any_of(profile.tables, isOfSchedule) ? kProfileVersion : 1);
  if (!profile.source.empty()) out += text("source = {}\n", tomlString(profile.source));
  if (!profile.measured) out += "measured = false\n";
  if (profile.partitionSize != 1) out += text("partition_size = {}\n", profile.partitionSize);
  if (!profile.variables.empty()) out += "\n[nccl]\n";
  for (const auto& [name, value] : profile.variables) out += text("{} = {}\n", name, value);
  for (const Curve& curve : profile.curves) out += formatCurve(curve);
  for (const Table& table : profile.tables) out += formatTable(table);
  return out;
}

}  // namespace braid::tuner
