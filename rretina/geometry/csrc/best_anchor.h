// The search for a box's best anchor, by branch and bound over the planes.
#pragma once

#include "anchor_grid.h"

namespace rretina {

constexpr double kTie = 1e-6;  // IoUs this close are equal.
constexpr int64_t kNoAnchor = -1;

class BestAnchorSearch {
 public:
  explicit BestAnchorSearch(const AnchorGrid& grid) : grid_(grid), ceilings_(grid.planes().size()) {}

  // Among the overlapping anchors that are `available(anchor)`: the highest IoU, then the nearest centre, then the
  // lowest index. Finding the IoU first and the anchor second needs no list of ties, which can be all the anchors.
  template <class Available>
  int64_t find(const Box& box, Available available) {
    set_ceilings(box);
    const double highest = highest_iou(box, available);
    return highest > 0 ? nearest_with_iou(box, highest - kTie, available) : kNoAnchor;
  }

 private:
  static constexpr double kRounding = 1e-12;

  // Two centrally symmetric convex shapes overlap most when their centres coincide.
  void set_ceilings(const Box& box) {
    const Box centred = box.at(0, 0);
    const auto store = [&](int64_t i, double overlap) { ceilings_[i] = overlap; };
    for (size_t i = 0; i < ceilings_.size(); ++i) queue_.push(centred, grid_.planes()[i].shape(), i, store);
    queue_.flush(centred, store);
  }

  template <class Available>
  double highest_iou(const Box& box, Available available) {
    double highest = 0;
    const auto try_plane = [&](size_t i) {
      if (ceilings_[i] <= highest * (1 + kRounding)) return;
      const Plane& plane = grid_.planes()[i];
      scan_plane(plane, box, reach_for_iou(box, plane.shape(), highest), queue_, [&](int64_t anchor, double overlap) {
        if (overlap > highest && available(anchor)) highest = overlap;
      });
    };
    const size_t likeliest = std::max_element(ceilings_.begin(), ceilings_.end()) - ceilings_.begin();
    try_plane(likeliest);
    for (size_t i = 0; i < ceilings_.size(); ++i) {
      if (i != likeliest) try_plane(i);
    }
    return highest;
  }

  template <class Available>
  int64_t nearest_with_iou(const Box& box, double least, Available available) {
    std::pair<double, int64_t> best{kInfinity, INT64_MAX};  // Squared distance and anchor.
    for (size_t i = 0; i < ceilings_.size(); ++i) {
      if (ceilings_[i] + kRounding < least) continue;
      const Plane& plane = grid_.planes()[i];
      const Reach reach = reach_for_iou(box, plane.shape(), least);
      const double radius = std::sqrt(best.first);
      const Reach nearer{std::min(reach.x, radius), std::min(reach.y, radius)};
      scan_plane(plane, box, nearer, queue_, [&](int64_t anchor, double overlap) {
        if (overlap <= 0 || overlap < least || !available(anchor)) return;
        const Box candidate = grid_.anchor(anchor);
        best = std::min(best, {box.squared_distance(candidate.x, candidate.y), anchor});
      });
    }
    return best.second == INT64_MAX ? kNoAnchor : best.second;
  }

  const AnchorGrid& grid_;
  std::vector<double> ceilings_;
  IouQueue queue_;
};

}  // namespace rretina
