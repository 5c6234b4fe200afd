// Which object each anchor learns. docs/geometry.md states the rules.
#pragma once

#include "anchor_grid.h"

namespace rretina {

constexpr int32_t kBackground = -1, kIgnored = -2;
constexpr int64_t kPaddingLabel = -1;

struct Objects {
  int64_t count;
  const double* boxes;
  const int64_t* labels;
  const uint8_t* ignore;  // Not 0 for rows that are ignore regions.
};

struct AssignmentRules {
  int64_t class_count;    // 0 when unknown.
  int64_t nearest_cells;  // Candidates a level; 0 chooses max-IoU.
  double positive_iou, negative_iou;
  int64_t task_aligned = 0;  // Not 0 to keep all candidates, for the training step to choose among. 0 is ATSS.
};

struct AssignmentCounts {
  int32_t invalid = 0;    // Boxes left out, padding aside.
  int32_t unmatched = 0;  // Valid objects with no anchor.
};

// Fills matches [grid.anchor_count()] with an object's row, kBackground or kIgnored.
AssignmentCounts assign(const AnchorGrid& grid, const Objects& objects, const AssignmentRules& rules, int32_t* matches);

}  // namespace rretina
