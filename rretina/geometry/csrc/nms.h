// Greedy non-maximum suppression at IoU > threshold, within each label.
#pragma once

#include <cstdint>
#include <vector>

namespace rretina {

struct Ranking {
  int64_t count;
  const double* scores;
  const int64_t* labels;
  double threshold;
};

// Each returns the kept rows, best first. Equal scores keep their order, and NaN scores come last.
std::vector<int64_t> box_nms(const double* boxes, const Ranking& ranking);
std::vector<int64_t> polygon_nms(const double* polygons, const Ranking& ranking);

}  // namespace rretina
