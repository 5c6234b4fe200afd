// The C functions that native.py calls through ctypes, after it has checked the arrays' types and shapes.
#include "assign.h"
#include "binding.h"
#include "iou_matrix.h"
#include "nms.h"
#include "polygon.h"
#include "warp.h"

using namespace rretina;

namespace {

constexpr int kInterfaceVersion = 6;  // Raise it, here and in native.py, with any change to a signature.

void copy_kept(const std::vector<int64_t>& rows, int64_t* kept, int64_t* kept_count) {
  std::copy(rows.begin(), rows.end(), kept);
  *kept_count = rows.size();
}

}  // namespace

RRETINA_EXPORT int rretina_interface_version() { return kInterfaceVersion; }

RRETINA_EXPORT const char* rretina_instruction_set() { return instruction_set(); }

RRETINA_EXPORT int rretina_box_iou(const double* a, int64_t rows, const double* b, int64_t columns, double* overlaps,
                                   char* message) {
  return guarded(message, [&] { iou_matrix(a, rows, b, columns, overlaps); });
}

RRETINA_EXPORT int rretina_box_nms(const double* boxes, int64_t count, const double* scores, double threshold,
                                   const int64_t* labels, int64_t* kept, int64_t* kept_count, char* message) {
  return guarded(message, [&] { copy_kept(box_nms(boxes, {count, scores, labels, threshold}), kept, kept_count); });
}

RRETINA_EXPORT int rretina_polygon_nms(const double* polygons, int64_t count, const double* scores, double threshold,
                                       const int64_t* labels, int64_t* kept, int64_t* kept_count, char* message) {
  return guarded(message,
                 [&] { copy_kept(polygon_nms(polygons, {count, scores, labels, threshold}), kept, kept_count); });
}

RRETINA_EXPORT int rretina_polygon_areas(const double* polygons, int64_t count, double* areas, char* message) {
  return guarded(message, [&] {
    for (int64_t i = 0; i < count; ++i) areas[i] = Polygon(polygons + i * kPolygonValues).area();
  });
}

RRETINA_EXPORT int rretina_visible_fraction(const double* polygons, int64_t count, const double* window, double* fractions,
                                         char* message) {
  return guarded(message, [&] {
    const Bounds bounds{window[0], window[1], window[2], window[3]};
    for (int64_t i = 0; i < count; ++i) fractions[i] = Polygon(polygons + i * kPolygonValues).fraction_inside(bounds);
  });
}

RRETINA_EXPORT int rretina_warp_objects(const double* polygons, const double* warps, const double* tile_sizes,
                                        int64_t count, double size, double* boxes, double* in_tile, double* in_view,
                                        char* message) {
  return guarded(message, [&] { warp_objects(polygons, warps, tile_sizes, count, size, boxes, in_tile, in_view); });
}

RRETINA_EXPORT int rretina_paired_polygon_iou(const double* a, const double* b, int64_t count, double* overlaps,
                                              char* message) {
  return guarded(message, [&] {
    for (int64_t i = 0; i < count; ++i) {
      overlaps[i] = Polygon(a + i * kPolygonValues).iou(Polygon(b + i * kPolygonValues));
    }
  });
}

// Writes at most `room` pairs, and sets `pair_count` to how many there are in all.
RRETINA_EXPORT int rretina_overlapping_pairs(const double* a, int64_t a_count, const double* b, int64_t b_count,
                                             int64_t room, int64_t* rows, int64_t* columns, double* overlaps,
                                             int64_t* pair_count, char* message) {
  return guarded(message, [&] {
    const std::vector<Overlap> pairs = overlapping_pairs(a, a_count, b, b_count);
    *pair_count = pairs.size();
    for (int64_t i = 0; i < std::min(room, *pair_count); ++i) {
      rows[i] = pairs[i].row, columns[i] = pairs[i].column, overlaps[i] = pairs[i].iou;
    }
  });
}

RRETINA_EXPORT int rretina_assign(const double* boxes, const int64_t* labels, const uint8_t* ignore, int64_t count,
                                  const int64_t* levels, int64_t level_count, const double* shapes, int64_t shape_count,
                                  int64_t class_count, int64_t nearest_cells, double positive_iou,
                                  double negative_iou, int64_t task_aligned, double offset, int32_t* matches,
                                  int64_t anchor_count, int32_t* counts, char* message) {
  return guarded(message, [&] {
    const AnchorGrid grid(levels, level_count, shapes, shape_count, offset);
    if (grid.anchor_count() != anchor_count) throw std::invalid_argument("matches needs one entry for each anchor.");
    const AssignmentRules rules{class_count, nearest_cells, positive_iou, negative_iou, task_aligned};
    const AssignmentCounts result = assign(grid, {count, boxes, labels, ignore}, rules, matches);
    counts[0] = result.invalid, counts[1] = result.unmatched;
  });
}
