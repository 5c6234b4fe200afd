#include "nms.h"

#include <cstring>
#include <stdexcept>

#include "bounds_tree.h"
#include "box_iou.h"
#include "polygon.h"

namespace rretina {
namespace {

// An integer that rises as the score falls.
uint64_t falling_key(double score) {
  if (std::isnan(score)) return UINT64_MAX;
  score += 0.0;  // -0 ties with 0.
  uint64_t bits;
  std::memcpy(&bits, &score, sizeof bits);
  return score < 0 ? bits : bits ^ (UINT64_MAX >> 1);
}

struct Ranked {
  uint64_t key;
  int64_t row;
};

// A radix sort: stable, linear, and free of the branches that make a comparison sort the slowest part of NMS.
std::vector<Ranked> best_first(const Ranking& ranking) {
  std::vector<Ranked> order(ranking.count), sorted(ranking.count);
  for (int64_t row = 0; row < ranking.count; ++row) order[row] = {falling_key(ranking.scores[row]), row};
  for (int shift = 0; shift < 64; shift += 8) {
    int64_t starts[257] = {};
    for (const Ranked& item : order) ++starts[((item.key >> shift) & 255) + 1];
    for (int digit = 0; digit < 256; ++digit) starts[digit + 1] += starts[digit];
    for (const Ranked& item : order) sorted[starts[(item.key >> shift) & 255]++] = item;
    order.swap(sorted);
  }
  return order;
}

// `compare(shape, rows, receive)` calls `receive(row, iou)` for each of `rows`.
template <class Shape, class Compare>
std::vector<int64_t> suppress(const std::vector<Shape>& shapes, const Ranking& ranking, Compare compare) {
  if (!(ranking.threshold >= 0 && ranking.threshold <= 1)) {
    throw std::invalid_argument("The NMS threshold is an IoU and must lie between 0 and 1.");
  }
  const BoundsTree tree(shapes);
  std::vector<bool> decided(shapes.size());
  std::vector<int64_t> kept, rivals;
  for (const Ranked& best : best_first(ranking)) {
    if (decided[best.row]) continue;
    decided[best.row] = true;
    kept.push_back(best.row);
    rivals.clear();
    tree.for_each_near(shapes[best.row].bounds(), [&](int64_t row) {
      if (!decided[row] && ranking.labels[row] == ranking.labels[best.row]) rivals.push_back(row);
    });
    compare(shapes[best.row], rivals, [&](int64_t row, double overlap) { decided[row] = overlap > ranking.threshold; });
  }
  return kept;
}

}  // namespace

std::vector<int64_t> box_nms(const double* values, const Ranking& ranking) {
  const std::vector<Box> boxes = read_boxes(values, ranking.count);
  IouQueue queue;
  return suppress(boxes, ranking, [&](const Box& box, const std::vector<int64_t>& rows, auto receive) {
    for (const int64_t row : rows) queue.push(box, boxes[row], row, receive);
    queue.flush(box, receive);
  });
}

std::vector<int64_t> polygon_nms(const double* values, const Ranking& ranking) {
  const std::vector<Polygon> polygons = read_polygons(values, ranking.count);
  return suppress(polygons, ranking, [&](const Polygon& polygon, const std::vector<int64_t>& rows, auto receive) {
    for (const int64_t row : rows) receive(row, polygon.iou(polygons[row]));
  });
}

}  // namespace rretina
