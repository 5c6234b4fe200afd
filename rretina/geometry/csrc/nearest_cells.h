// The cells of a level that lie nearest to a point, for ATSS and task-aligned assignment.
#pragma once

#include <tuple>

#include "anchor_grid.h"

namespace rretina {

struct Cell {
  double squared_distance;
  int64_t row, column;

  bool operator<(const Cell& other) const {
    return std::tie(squared_distance, row, column) < std::tie(other.squared_distance, other.row, other.column);
  }
};

// Sets `cells` to the `count` nearest to the box's centre, or all that there are. Ties go to the lower index.
inline void nearest_cells(const Level& level, const Box& box, int64_t count, std::vector<Cell>& cells) {
  count = std::min(count, level.cells * level.cells);
  // A square block holds enough cells, so none beyond its farthest corner is needed.
  const int64_t side = std::min(level.cells, static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(count)))));
  const auto farthest = [&](double position) {
    const double first = std::clamp(position / level.stride - 0.5 * (side - 1), 0.0, 1.0 * (level.cells - side));
    const int64_t cell = static_cast<int64_t>(first);
    return std::max(std::abs(level.centre(cell) - position), std::abs(level.centre(cell + side - 1) - position));
  };
  const double far_x = farthest(box.x), far_y = farthest(box.y);
  const double limit = far_x * far_x + far_y * far_y, radius = std::sqrt(limit);

  cells.clear();
  const Span rows = level.cells_near(box.y, radius), columns = level.cells_near(box.x, radius);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const double distance = box.squared_distance(level.centre(column), level.centre(row));
      if (distance <= limit) cells.push_back({distance, row, column});
    }
  }
  if (static_cast<int64_t>(cells.size()) <= count) return;
  std::nth_element(cells.begin(), cells.begin() + count, cells.end());
  cells.resize(count);
}

}  // namespace rretina
