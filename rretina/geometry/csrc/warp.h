// What becomes of a tile's objects in an augmented view of it.
#pragma once

#include "polygon.h"

namespace rretina {

// The smallest box (cx, cy, w, h, angle) around four corners, as boxes.py finds it. All zeros if they are not finite.
void enclosing_box(const double* corners, double* box);

constexpr int kWarpValues = 6;

// For each polygon, with the warp [2,3] from its tile to a square view of side `size`, and its tile's width and height:
// its box in the view [5], the fraction of it that the tile shows, and the fraction that both show.
// The box of an object that the view does not show is left at zero.
void warp_objects(const double* polygons, const double* warps, const double* tile_sizes, int64_t count, double size,
                  double* boxes, double* in_tile, double* in_view);

}  // namespace rretina
