// A libFuzzer target for the C++ core. With -DSEEDED_RUNS=N it needs no libFuzzer, and runs N seeded inputs.
// Besides what the sanitizers see, it checks what must hold for any input. .ci/sanitize builds and runs it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <stdexcept>

#include "assign.h"
#include "iou_matrix.h"
#include "nms.h"
#include "polygon.h"
#include "warp.h"

#define REQUIRE(condition)                                                        \
  if (!(condition)) {                                                             \
    std::fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
    std::abort();                                                                 \
  }

using namespace rretina;

namespace {

// Turns bytes into numbers that are often ordinary, often equal or nearly so, and often extreme.
class Source {
 public:
  Source(const uint8_t* data, size_t size) : data_(data), end_(data + size) {}

  int byte() { return data_ < end_ ? *data_++ : 0; }

  double number(double earlier) {
    static constexpr double kExtremes[] = {0,     -0.0,   -1,      NAN,      kInfinity, -kInfinity, 5e-324, 1e-308,
                                           1e-160, 1e-8,  1e7,     9.3e18,   1e155,     1.7e308,    -1.7e308, M_PI / 2};
    const int kind = byte() % 32;
    if (kind < 12) return byte() / 4.0;
    if (kind < 20) return byte() * 0.2531;
    if (kind < 26) return earlier;
    if (kind < 28) return earlier * (1 + (byte() - 128) * 1e-16);
    if (kind < 31) return kExtremes[byte() % 16];
    uint8_t bytes[sizeof(double)];
    for (uint8_t& value : bytes) value = static_cast<uint8_t>(byte());
    std::memcpy(&earlier, bytes, sizeof bytes);
    return earlier;
  }

  std::vector<double> rows(int64_t count, int64_t width) {
    std::vector<double> values(count * width);
    for (int64_t i = 0; i < count * width; ++i) values[i] = number(i < width ? 8.0 : values[i - width]);
    return values;
  }

  int64_t count() { return byte() < 253 ? byte() % 12 : 250 + byte() % 40; }  // At times more than one batch.

 private:
  const uint8_t *data_, *end_;
};

void fuzz_box_iou(Source& source) {
  const int64_t count = source.count();
  const std::vector<double> values = source.rows(count, kBoxValues);
  const std::vector<Box> boxes = read_boxes(values.data(), count);
  std::vector<double> overlaps(count * count);
  iou_matrix(values.data(), count, values.data(), count, overlaps.data());
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t k = 0; k < count; ++k) {
      const double overlap = overlaps[i * count + k];
      REQUIRE(overlap >= 0 && overlap <= 1 && overlap == overlaps[k * count + i]);
      REQUIRE(overlap == 0 || (boxes[i].valid() && boxes[k].valid() && overlap == box_iou(boxes[i], boxes[k])));
    }
  }
}

void fuzz_polygons(Source& source) {
  const int64_t count = source.count() % 40;
  const std::vector<double> values = source.rows(count, kPolygonValues), window = source.rows(1, 4);
  for (const Overlap& pair : overlapping_pairs(values.data(), count, values.data(), count)) {
    REQUIRE(pair.row >= 0 && pair.row < count && pair.column >= 0 && pair.column < count);
    REQUIRE(pair.iou > 0 && pair.iou <= 1);
  }
  for (const Polygon& polygon : read_polygons(values.data(), count)) {
    const double fraction = polygon.fraction_inside({window[0], window[1], window[2], window[3]});
    REQUIRE(polygon.area() >= 0 && fraction >= 0 && fraction <= 1);
  }
  const std::vector<double> warps = source.rows(count, kWarpValues), tile_sizes = source.rows(count, 2);
  std::vector<double> boxes(count * kBoxValues), in_tile(count), in_view(count);
  warp_objects(values.data(), warps.data(), tile_sizes.data(), count, window[2], boxes.data(), in_tile.data(),
               in_view.data());
  for (int64_t i = 0; i < count; ++i) REQUIRE(in_tile[i] >= 0 && in_tile[i] <= 1 && in_view[i] >= 0 && in_view[i] <= 1);
  for (const double value : boxes) REQUIRE(std::isfinite(value));
}

void fuzz_nms(Source& source) {
  const bool polygons = source.byte() % 2;
  const int64_t count = source.count();
  const double threshold = source.number(8) / 64;
  const std::vector<double> values = source.rows(count, polygons ? kPolygonValues : kBoxValues);
  const std::vector<double> scores = source.rows(count, 1);
  std::vector<int64_t> labels(count);
  for (int64_t& label : labels) label = source.byte() % 2;
  const Ranking ranking{count, scores.data(), labels.data(), threshold};
  const std::vector<int64_t> kept = (polygons ? polygon_nms : box_nms)(values.data(), ranking);
  REQUIRE(kept.empty() == (count == 0));
  for (size_t i = 0; i < kept.size(); ++i) {
    REQUIRE(kept[i] >= 0 && kept[i] < count);
    if (i == 0) continue;
    const double before = scores[kept[i - 1]], score = scores[kept[i]];
    const bool tie = before == score || (std::isnan(before) && std::isnan(score));
    REQUIRE(tie ? kept[i - 1] < kept[i] : before > score || std::isnan(score));
  }
}

void fuzz_assignment(Source& source) {
  const int64_t level_count = 1 + source.byte() % 3, shape_count = 1 + source.byte() % 3;
  std::vector<int64_t> levels(2 * level_count);
  for (int64_t& value : levels) {
    const int byte = source.byte();
    value = byte < 250 ? 1 + byte % 10 : byte < 253 ? 251 - byte : INT64_MAX >> (byte - 253) * 16;
  }
  const std::vector<double> shapes = source.rows(level_count * shape_count, 3);
  const AnchorGrid grid(levels.data(), level_count, shapes.data(), shape_count, source.byte() % 3 / 2.0);
  const int64_t candidates[] = {0, 0, 0, 1, 9, 9, 50, INT64_MAX};
  const double negative = source.number(25) / 64;
  const AssignmentRules rules{3, candidates[source.byte() % 8], negative + source.byte() / 2048.0, negative,
                              source.byte() % 2};

  const int64_t count = source.count() % 60;
  const std::vector<double> values = source.rows(count, kBoxValues);
  std::vector<int64_t> labels(count);
  std::vector<uint8_t> ignore(count);
  for (int64_t row = 0; row < count; ++row) {
    const int byte = source.byte();
    labels[row] = byte < 254 ? byte % 3 : byte == 254 ? -1 : INT64_MAX;
    ignore[row] = byte % 8 == 7;
  }
  std::vector<int32_t> matches(grid.anchor_count(), INT32_MIN);
  const Objects objects{count, values.data(), labels.data(), ignore.data()};
  const AssignmentCounts counts = assign(grid, objects, rules, matches.data());

  const std::vector<Box> boxes = read_boxes(values.data(), count);
  std::vector<bool> matched(count);
  for (int64_t anchor = 0; anchor < grid.anchor_count(); ++anchor) {
    const int32_t row = matches[anchor];
    REQUIRE(row >= kIgnored && row < count);
    if (row < 0) continue;
    REQUIRE(!ignore[row] && box_iou(boxes[row], grid.anchor(anchor)) > 0);
    matched[row] = true;
  }
  int32_t unmatched = 0;
  for (int64_t row = 0; row < count; ++row) unmatched += boxes[row].valid() && !ignore[row] && !matched[row];
  REQUIRE(unmatched == counts.unmatched);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr void (*kTargets[])(Source&) = {fuzz_box_iou, fuzz_polygons, fuzz_nms, fuzz_assignment, fuzz_assignment};
  Source source(data, size);
  try {
    kTargets[source.byte() % std::size(kTargets)](source);
  } catch (const std::invalid_argument&) {
    // The core's way to refuse input.
  }
  return 0;
}

#ifdef SEEDED_RUNS
int main() {
  std::mt19937 random(0);
  std::vector<uint8_t> bytes(8192);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  for (int run = 0; run < SEEDED_RUNS; ++run) {
    for (size_t i = 0; i < 512; ++i) bytes[i] = static_cast<uint8_t>(random());
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }

  // Large enough for threads.
  const std::vector<double> values = Source(bytes.data(), bytes.size()).rows(5000, kPolygonValues);
  std::vector<double> overlaps(1000 * 600);
  iou_matrix(values.data(), 1000, values.data(), 600, overlaps.data());
  REQUIRE(!overlapping_pairs(values.data(), 5000, values.data(), 50).empty());
  std::printf("The C++ core passed %d hostile inputs.\n", SEEDED_RUNS);
}
#endif
