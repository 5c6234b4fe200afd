// Anchors as grids. They are never listed: a search visits only the cells where one shape can overlap a box enough.
#pragma once

#include "box_iou.h"

namespace rretina {

// Cells [begin, end) along one axis.
struct Span {
  int64_t begin, end;
};

struct Level {
  double stride;
  double offset;  // Of a centre within its cell, from 0 to 1.
  int64_t cells;  // A side.
  int64_t first_anchor;
  std::vector<Box> shapes;  // Centred on the origin.

  double centre(int64_t cell) const { return (cell + offset) * stride; }
  int64_t anchor(int64_t row, int64_t column, int64_t shape) const {
    return first_anchor + (row * cells + column) * static_cast<int64_t>(shapes.size()) + shape;
  }
  // The cells whose centres lie within `reach` of `position`, with a margin for rounding.
  Span cells_near(double position, double reach) const;
};

// One shape, at every cell of one level.
struct Plane {
  const Level* level;
  int64_t index;

  const Box& shape() const { return level->shapes[index]; }
};

// How far apart the centres of two boxes may lie along each axis.
struct Reach {
  double x, y;
};

// Whether the areas alone allow an IoU of `least`.
inline bool areas_allow(const Box& a, const Box& b, double least) {
  return !(std::min(a.area(), b.area()) * (1 + 1e-9) < least * std::max(a.area(), b.area()));
}

// Beyond this, the IoU of the two is 0 or below `least`. It is negative if that holds everywhere.
Reach reach_for_iou(const Box& box, const Box& shape, double least);

class AnchorGrid {
 public:
  // levels [level_count, 2]: stride and cells a side. shapes [level_count, shape_count, 3]: w, h and angle.
  AnchorGrid(const int64_t* levels, int64_t level_count, const double* shapes, int64_t shape_count, double offset);
  AnchorGrid(const AnchorGrid&) = delete;

  int64_t anchor_count() const { return anchor_count_; }
  const std::vector<Level>& levels() const { return levels_; }
  const std::vector<Plane>& planes() const { return planes_; }
  Box anchor(int64_t index) const;

 private:
  std::vector<Level> levels_;
  std::vector<Plane> planes_;
  int64_t anchor_count_ = 0;
};

// Calls `receive(anchor, iou)` for the plane's anchors within `reach` of `box`.
template <class Receive>
void scan_plane(const Plane& plane, const Box& box, Reach reach, IouQueue& queue, Receive&& receive) {
  if (reach.x < 0 || reach.y < 0) return;
  const Level& level = *plane.level;
  const Span rows = level.cells_near(box.y, reach.y), columns = level.cells_near(box.x, reach.x);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const Box anchor = plane.shape().at(level.centre(column), level.centre(row));
      queue.push(box, anchor, level.anchor(row, column, plane.index), receive);
    }
  }
  queue.flush(box, receive);
}

}  // namespace rretina
