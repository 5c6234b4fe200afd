#include "warp.h"

namespace rretina {
namespace {

void warp_corners(const double* corners, const double* warp, double* warped) {
  for (int i = 0; i < kPolygonValues; i += 2) {
    warped[i] = warp[0] * corners[i] + warp[1] * corners[i + 1] + warp[2];
    warped[i + 1] = warp[3] * corners[i] + warp[4] * corners[i + 1] + warp[5];
  }
}

}  // namespace

void enclosing_box(const double* corners, double* box) {
  // The smallest rectangle lies along an edge of the convex hull, and each such edge joins one of these pairs.
  static constexpr int kPairs[6][2] = {{0, 1}, {1, 2}, {2, 3}, {3, 0}, {0, 2}, {1, 3}};
  Point points[4];
  for (int i = 0; i < 4; ++i) points[i] = {corners[2 * i] - corners[0], corners[2 * i + 1] - corners[1]};

  std::fill(box, box + kBoxValues, 0.0);
  double smallest = kInfinity;
  for (const auto& [from, to] : kPairs) {
    const double dx = points[to].x - points[from].x, dy = points[to].y - points[from].y;
    const double length = std::sqrt(dx * dx + dy * dy);
    const double cos = length > 0 ? dx / length : 1, sin = length > 0 ? dy / length : 0;
    Bounds extent;
    for (const Point& point : points) {
      const double along = point.x * cos + point.y * sin, across = point.y * cos - point.x * sin;
      extent.include({along, across, along, across});
    }
    const double w = extent.right - extent.left, h = extent.bottom - extent.top;
    if (!(w * h < smallest)) continue;
    smallest = w * h;
    const double along = extent.left + w / 2, across = extent.top + h / 2;
    const double angle = w >= h ? std::atan(sin / cos) : std::atan(cos / -sin);
    box[0] = corners[0] + (along * cos - across * sin);
    box[1] = corners[1] + (along * sin + across * cos);
    box[2] = std::max(w, h);
    box[3] = std::min(w, h);
    box[4] = angle < M_PI / 2 ? angle : -M_PI / 2;
  }
  if (!std::all_of(box, box + kBoxValues, [](double value) { return std::isfinite(value); })) {
    std::fill(box, box + kBoxValues, 0.0);
  }
}

void warp_objects(const double* polygons, const double* warps, const double* tile_sizes, int64_t count, double size,
                  double* boxes, double* in_tile, double* in_view) {
  const double view_corners[kPolygonValues] = {0, 0, size, 0, size, size, 0, size};
  const Polygon window(view_corners);
  std::fill(boxes, boxes + count * kBoxValues, 0.0);
  for (int64_t i = 0; i < count; ++i) {
    const double *original = polygons + i * kPolygonValues, *warp = warps + i * kWarpValues;
    const double width = tile_sizes[2 * i], height = tile_sizes[2 * i + 1];
    double corners[kPolygonValues];
    warp_corners(original, warp, corners);
    const Polygon warped(corners);
    const double in_window = warped.fraction_inside({0, 0, size, size});
    in_tile[i] = Polygon(original).fraction_inside({0, 0, width, height});
    in_view[i] = std::min(in_tile[i], in_window);
    if (in_view[i] > 0 && std::max(in_tile[i], in_window) < 1) {
      const double tile_corners[kPolygonValues] = {0, 0, width, 0, width, height, 0, height};
      double warped_tile[kPolygonValues];
      warp_corners(tile_corners, warp, warped_tile);
      in_view[i] = warped.fraction_inside(Polygon(warped_tile), window);
    }
    if (in_view[i] > 0) enclosing_box(corners, boxes + i * kBoxValues);
  }
}

}  // namespace rretina
