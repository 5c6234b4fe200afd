#include "polygon.h"

#include "bounds_tree.h"
#include "parallel.h"

namespace rretina {
namespace {

using Convex = Polygon::Convex;

// A cut adds one corner in exact arithmetic. With rounding it can add more, but it emits at most two for each that it
// reads, and there are four cuts for each of up to two other shapes.
constexpr int kMaxCorners = 4 << 8;

Point operator-(Point a, Point b) { return {a.x - b.x, a.y - b.y}; }
double cross(Point a, Point b) { return a.x * b.y - a.y * b.x; }
Point between(Point a, Point b, double t) { return {a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t}; }
bool opposite(double a, double b) { return (a < 0 && b > 0) || (a > 0 && b < 0); }

double signed_area(const Point* corners, int size) {
  double twice = 0;
  for (int i = 2; i < size; ++i) twice += cross(corners[i - 1] - corners[0], corners[i] - corners[0]);
  return twice / 2;
}

bool has_separating_edge(const Convex& a, const Convex& b) {
  for (int i = 0, previous = a.size - 1; i < a.size; previous = i++) {
    const Point from = a.corners[previous], edge = a.corners[i] - from;
    bool inside = false;
    for (int k = 0; k < b.size; ++k) inside |= cross(edge, b.corners[k] - from) > 0;
    if (!inside) return true;
  }
  return false;
}

// Keeps what lies on the inner side of the line through `from` along `edge`, and returns its count of corners.
int cut(const Point* corners, int size, Point from, Point edge, Point* kept) {
  if (size == 0) return 0;
  int count = 0;
  Point previous = corners[size - 1];
  double previous_side = cross(edge, previous - from);
  for (int i = 0; i < size; ++i) {
    const double side = cross(edge, corners[i] - from);
    if (opposite(previous_side, side)) {
      kept[count++] = between(previous, corners[i], previous_side / (previous_side - side));
    }
    if (side >= 0) kept[count++] = corners[i];
    previous = corners[i], previous_side = side;
  }
  return count;
}

// The area of `a` that lies inside each of one or two other shapes.
double area_inside(const Convex& a, std::initializer_list<const Convex*> others) {
  for (const Convex* b : others) {
    if (has_separating_edge(a, *b) || has_separating_edge(*b, a)) return 0;
  }
  const Point origin = a.corners[0];  // Map-scale coordinates would cost the cut points their precision.
  Point buffers[2][kMaxCorners];
  Point *corners = buffers[0], *spare = buffers[1];
  int size = a.size;
  for (int i = 0; i < size; ++i) corners[i] = a.corners[i] - origin;
  for (const Convex* b : others) {
    for (int i = 0, previous = b->size - 1; i < b->size; previous = i++) {
      size = cut(corners, size, b->corners[previous] - origin, b->corners[i] - b->corners[previous], spare);
      std::swap(corners, spare);
    }
  }
  return signed_area(corners, size);
}

}  // namespace

Polygon::Polygon(const double* values) {
  if (!std::all_of(values, values + kPolygonValues, [](double value) { return std::isfinite(value); })) return;
  Point p[4];
  double turn[4];
  for (int i = 0; i < 4; ++i) p[i] = {values[2 * i], values[2 * i + 1]};
  for (int i = 0; i < 4; ++i) turn[i] = cross(p[i] - p[(i + 3) % 4], p[(i + 1) % 4] - p[i]);

  if (*std::min_element(turn, turn + 4) > 0 || *std::max_element(turn, turn + 4) < 0) {
    add_part({{p[0], p[1], p[2], p[3]}, 4});
  } else if (!opposite(turn[1], turn[3]) || !opposite(turn[0], turn[2])) {
    const int i = opposite(turn[1], turn[3]) ? 1 : 0;  // The diagonal from this corner runs inside.
    add_part({{p[i], p[i + 1], p[i + 2]}, 3});
    add_part({{p[i + 2], p[(i + 3) % 4], p[i]}, 3});
  } else {
    const int i = opposite(turn[0], turn[1]) ? 0 : 1;  // The edge from this corner crosses the one opposite.
    const Point crossing = between(p[i + 2], p[(i + 3) % 4], turn[i + 1] / (turn[i + 1] - turn[i]));
    add_part({{crossing, p[i + 1], p[i + 2]}, 3});
    add_part({{crossing, p[(i + 3) % 4], p[i]}, 3});
  }
}

void Polygon::add_part(Convex part) {
  const double area = signed_area(part.corners, part.size);
  if (area == 0 || !std::isfinite(area)) return;
  if (area < 0) std::swap(part.corners[1], part.corners[part.size - 1]);
  parts_[part_count_++] = part;
  area_ += std::abs(area);
  for (int i = 0; i < part.size; ++i) {
    const Point corner = part.corners[i];
    bounds_.include({corner.x, corner.y, corner.x, corner.y});
  }
}

double Polygon::shared_area(const Polygon& other) const {
  if (!bounds_.meets(other.bounds_)) return 0;
  if (other.area_ < area_) return other.shared_area(*this);  // Cutting the smaller one loses less to rounding.
  double shared = 0;
  for (int i = 0; i < part_count_; ++i) {
    for (int k = 0; k < other.part_count_; ++k) shared += area_inside(parts_[i], {&other.parts_[k]});
  }
  return shared > 0 ? std::min(shared, area_) : 0;
}

double Polygon::iou(const Polygon& other) const {
  const double shared = shared_area(other);
  const double overlap = shared / (area_ + other.area_ - shared);
  return overlap > 0 ? std::min(overlap, 1.0) : 0;
}

double Polygon::fraction_inside(const Bounds& window) const {
  const Bounds& all = bounds_;
  const double left = std::max(window.left, all.left), right = std::min(window.right, all.right);
  const double top = std::max(window.top, all.top), bottom = std::min(window.bottom, all.bottom);
  if (!(left < right && top < bottom)) return 0;
  if (left == all.left && right == all.right && top == all.top && bottom == all.bottom) return 1;
  const double corners[kPolygonValues] = {left, top, right, top, right, bottom, left, bottom};
  const double fraction = shared_area(Polygon(corners)) / area_;
  return fraction > 0 ? fraction : 0;
}

double Polygon::fraction_inside(const Polygon& first, const Polygon& second) const {
  double shared = 0;
  for (int i = 0; i < part_count_; ++i) {
    for (int j = 0; j < first.part_count_; ++j) {
      for (int k = 0; k < second.part_count_; ++k) {
        shared += area_inside(parts_[i], {&first.parts_[j], &second.parts_[k]});
      }
    }
  }
  const double fraction = shared / area_;
  return fraction > 0 ? std::min(fraction, 1.0) : 0;
}

std::vector<Polygon> read_polygons(const double* values, int64_t count) {
  std::vector<Polygon> polygons;
  polygons.reserve(count);
  for (int64_t row = 0; row < count; ++row) polygons.emplace_back(values + row * kPolygonValues);
  return polygons;
}

std::vector<Overlap> overlapping_pairs(const double* a, int64_t rows, const double* b, int64_t columns) {
  constexpr int64_t kRowsPerPiece = 2048;
  const std::vector<Polygon> others = read_polygons(b, columns);
  const BoundsTree tree(others);
  std::vector<std::vector<Overlap>> pieces(rows / kRowsPerPiece + 1);
  parallel_for(rows, kRowsPerPiece, [&](int64_t begin, int64_t end) {
    std::vector<Overlap>& found = pieces[begin / kRowsPerPiece];
    for (int64_t row = begin; row < end; ++row) {
      const Polygon polygon(a + row * kPolygonValues);
      const size_t first = found.size();
      tree.for_each_near(polygon.bounds(), [&](int64_t column) {
        if (const double overlap = polygon.iou(others[column]); overlap > 0) found.push_back({row, column, overlap});
      });
      std::sort(found.begin() + first, found.end(),
                [](const Overlap& p, const Overlap& q) { return p.column < q.column; });
    }
  });
  std::vector<Overlap> all;
  for (const auto& piece : pieces) all.insert(all.end(), piece.begin(), piece.end());
  return all;
}

}  // namespace rretina
