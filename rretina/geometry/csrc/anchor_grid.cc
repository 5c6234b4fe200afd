#include "anchor_grid.h"

#include <stdexcept>

namespace rretina {
namespace {

constexpr double kMargin = 1e-9;  // Far above the rounding of any bound here.
constexpr int64_t kMostAnchors = INT32_MAX;

// The shared area fits in the rectangle where the two boxes' shadows on the axes of `frame` overlap. For that
// rectangle to be as large as `needed`, the offset along each of those axes is limited.
Reach reach_in_frame(const Box& frame, const Box& other, double needed) {
  const double cos = std::abs(frame.cos * other.cos + frame.sin * other.sin);
  const double sin = std::abs(frame.cos * other.sin - frame.sin * other.cos);
  const double shadow_w = other.half_w * cos + other.half_h * sin, shadow_h = other.half_w * sin + other.half_h * cos;
  const double most_w = 2 * std::min(frame.half_w, shadow_w), most_h = 2 * std::min(frame.half_h, shadow_h);
  if (most_w * most_h < needed) return {-1, -1};
  Box offsets = frame;
  offsets.half_w += shadow_w - (needed > 0 ? needed / most_h : 0);
  offsets.half_h += shadow_h - (needed > 0 ? needed / most_w : 0);
  return {offsets.reach_x(), offsets.reach_y()};
}

}  // namespace

Span Level::cells_near(double position, double reach) const {
  reach += kMargin * (reach + stride);
  // Clamped as doubles, and written so that NaN widens the span: converting a value out of range is undefined.
  const double first = (position - reach) / stride - offset, last = (position + reach) / stride - offset;
  if (first >= cells || last < 0) return {0, 0};
  const int64_t begin = first > 0 ? static_cast<int64_t>(first) + 1 : 0;
  return {begin, last < cells ? static_cast<int64_t>(last) + 1 : cells};
}

Reach reach_for_iou(const Box& box, const Box& shape, double least) {
  const double needed = least > 0 ? (1 - kMargin) * least * (box.area() + shape.area()) / (1 + least) : 0;
  Reach reach{box.reach_x() + shape.reach_x(), box.reach_y() + shape.reach_y()};
  if (!std::isfinite(needed)) return reach;
  for (const Reach limit : {reach_in_frame(box, shape, needed), reach_in_frame(shape, box, needed)}) {
    reach = {std::min(reach.x, limit.x), std::min(reach.y, limit.y)};
  }
  return reach;
}

AnchorGrid::AnchorGrid(const int64_t* levels, int64_t level_count, const double* shapes, int64_t shape_count,
                       double offset) {
  if (!(offset >= 0 && offset <= 1)) throw std::invalid_argument("The anchors' offset must be from 0 to 1.");
  if (level_count < 1 || shape_count < 1) throw std::invalid_argument("Anchors need at least one level and shape.");
  for (int64_t i = 0; i < level_count; ++i) {
    const int64_t stride = levels[2 * i], cells = levels[2 * i + 1];
    if (stride < 1 || cells < 1) throw std::invalid_argument("Each level's stride and cell count must be positive.");
    if (cells > (kMostAnchors - anchor_count_) / shape_count / cells) {
      throw std::invalid_argument("There are more than 2^31 - 1 anchors. Use a smaller input or fewer shapes.");
    }
    Level level{static_cast<double>(stride), offset, cells, anchor_count_, {}};
    for (int64_t k = 0; k < shape_count; ++k) {
      const double* shape = shapes + 3 * (i * shape_count + k);
      level.shapes.push_back(Box::from(0, 0, shape[0], shape[1], shape[2]));
      if (!level.shapes.back().valid()) throw std::invalid_argument("Anchor shapes must be finite, with sides > 0.");
    }
    anchor_count_ += cells * cells * shape_count;
    levels_.push_back(std::move(level));
  }
  for (const Level& level : levels_) {
    for (int64_t k = 0; k < shape_count; ++k) planes_.push_back({&level, k});
  }
}

Box AnchorGrid::anchor(int64_t index) const {
  const Level* level = &levels_.back();
  while (index < level->first_anchor) --level;
  const int64_t shape_count = level->shapes.size(), within = index - level->first_anchor, cell = within / shape_count;
  return level->shapes[within % shape_count].at(level->centre(cell % level->cells), level->centre(cell / level->cells));
}

}  // namespace rretina
