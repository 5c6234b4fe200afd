// General quadrilaterals: either winding, concave, or crossed, which counts as its two triangles.
#pragma once

#include "box.h"

namespace rretina {

constexpr int64_t kPolygonValues = 8;  // x1, y1 ... x4, y4

struct Point {
  double x, y;
};

class Polygon {
 public:
  // Three or four corners, with a positive signed area.
  struct Convex {
    Point corners[4];
    int size;
  };

  explicit Polygon(const double* values);

  double area() const { return area_; }
  const Bounds& bounds() const { return bounds_; }  // Empty when there is no area.
  double iou(const Polygon& other) const;
  double fraction_inside(const Bounds& window) const;
  double fraction_inside(const Polygon& first, const Polygon& second) const;  // Inside both.

 private:
  void add_part(Convex part);
  double shared_area(const Polygon& other) const;

  Convex parts_[2];
  int part_count_ = 0;
  double area_ = 0;
  Bounds bounds_;
};

std::vector<Polygon> read_polygons(const double* values, int64_t count);

struct Overlap {
  int64_t row, column;
  double iou;
};

// Every pair with IoU > 0, sorted by row, then column.
std::vector<Overlap> overlapping_pairs(const double* a, int64_t rows, const double* b, int64_t columns);

}  // namespace rretina
