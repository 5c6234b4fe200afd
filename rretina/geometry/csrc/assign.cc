#include "assign.h"

#include <stdexcept>
#include <string>

#include "best_anchor.h"
#include "nearest_cells.h"

namespace rretina {
namespace {

constexpr double kAtssSlack = 1e-9;  // When all candidates overlap alike, rounding must not decide.
constexpr double kMinSideInStrides = 1.5;  // A box this wide holds a cell's centre at any angle.

// An object's bid for an anchor. The grid's size is checked to fit.
struct Claim {
  int32_t anchor, object;
  double iou;
};

class Assignment {
 public:
  Assignment(const AnchorGrid& grid, const Objects& input, const AssignmentRules& rules, int32_t* matches)
      : grid_(grid), rules_(rules), matches_(matches), boxes_(read_boxes(input.boxes, input.count)), search_(grid) {
    for (int32_t row = 0; row < input.count; ++row) {
      if (!boxes_[row].valid()) {
        counts_.invalid += input.labels[row] != kPaddingLabel;
      } else if (input.ignore[row]) {
        regions_.push_back(row);
      } else {
        check_label(row, input.labels[row]);
        objects_.push_back(row);
      }
    }
    anchors_held_.resize(input.count);
  }

  AssignmentCounts run() {
    std::fill_n(matches_, grid_.anchor_count(), kBackground);
    rules_.nearest_cells ? match_nearest_cells() : match_by_max_iou();
    for (const int32_t region : regions_) ignore_anchors_on(boxes_[region]);
    for (const int32_t object : objects_) {
      if (anchors_held_[object] == 0) give_best_anchor(object);
    }
    return counts_;
  }

 private:
  void check_label(int32_t row, int64_t label) const {
    if (label >= 0 && (rules_.class_count == 0 || label < rules_.class_count)) return;
    const std::string range = rules_.class_count ? "0 to " + std::to_string(rules_.class_count - 1) : "0 or more";
    throw std::invalid_argument("Class index " + std::to_string(label) + " of box " + std::to_string(row) +
                                " is out of range: it must be " + range + ".");
  }

  void set_match(int64_t anchor, int32_t match) {
    if (matches_[anchor] >= 0) --anchors_held_[matches_[anchor]];
    if (match >= 0) ++anchors_held_[match];
    matches_[anchor] = match;
  }

  // Gives each claimed anchor to the highest IoU, then the nearest centre, then the lowest row.
  void settle_claims() {
    std::sort(claims_.begin(), claims_.end(), [](const Claim& a, const Claim& b) { return a.anchor < b.anchor; });
    for (auto first = claims_.begin(), last = first; first != claims_.end(); first = last) {
      double highest = 0;
      for (; last != claims_.end() && last->anchor == first->anchor; ++last) highest = std::max(highest, last->iou);
      const Box anchor = grid_.anchor(first->anchor);
      std::pair<double, int32_t> winner{kInfinity, INT32_MAX};
      for (auto claim = first; claim != last; ++claim) {
        if (claim->iou < highest - kTie) continue;
        winner = std::min(winner, {boxes_[claim->object].squared_distance(anchor.x, anchor.y), claim->object});
      }
      set_match(first->anchor, winner.second);
    }
    claims_.clear();
  }

  // Calls `receive(anchor, iou)` for each anchor of the plane whose IoU with `box` is at least negative_iou.
  template <class Receive>
  void for_each_above_background(const Plane& plane, const Box& box, Receive receive) {
    const double least = rules_.negative_iou;
    if (!areas_allow(box, plane.shape(), least)) return;
    scan_plane(plane, box, reach_for_iou(box, plane.shape(), least), queue_, [&](int64_t anchor, double overlap) {
      if (overlap >= least) receive(anchor, overlap);
    });
  }

  // A plane at a time, so that only one plane's claims are ever held.
  void match_by_max_iou() {
    for (const Plane& plane : grid_.planes()) {
      for (const int32_t object : objects_) {
        for_each_above_background(plane, boxes_[object], [&](int64_t anchor, double overlap) {
          matches_[anchor] = kIgnored;
          if (overlap >= rules_.positive_iou) claims_.push_back({static_cast<int32_t>(anchor), object, overlap});
        });
      }
      settle_claims();
    }
  }

  // Where the centre of an object's candidate may lie.
  Box candidate_region(Box box) const {
    if (!rules_.task_aligned || grid_.levels().empty()) return box;
    const double least = kMinSideInStrides / 2 * grid_.levels().front().stride;
    box.half_w = std::max(box.half_w, least), box.half_h = std::max(box.half_h, least);
    return box;
  }

  void match_nearest_cells() {
    std::vector<Cell> cells;
    std::vector<Claim> inside;
    for (const int32_t object : objects_) {
      const Box &box = boxes_[object], region = candidate_region(box);
      double count = 0, mean = 0, squares = 0;  // Welford's running mean and sum of squared deviations.
      inside.clear();
      const auto tally = [&](int64_t anchor, double overlap) {
        const double deviation = overlap - mean;
        mean += deviation / ++count;
        squares += deviation * (overlap - mean);
        if (anchor != kNoAnchor && overlap > 0) inside.push_back({static_cast<int32_t>(anchor), object, overlap});
      };
      for (const Level& level : grid_.levels()) {
        nearest_cells(level, box, rules_.nearest_cells, cells);
        for (const Cell& cell : cells) {
          const double x = level.centre(cell.column), y = level.centre(cell.row);
          const bool eligible = region.contains(x, y);
          for (size_t shape = 0; shape < level.shapes.size(); ++shape) {
            const int64_t anchor = eligible ? level.anchor(cell.row, cell.column, shape) : kNoAnchor;
            queue_.push(box, level.shapes[shape].at(x, y), anchor, tally);
          }
        }
      }
      queue_.flush(box, tally);
      const double threshold = mean + std::sqrt(squares / std::max(count - 1, 1.0)) - kAtssSlack;
      for (const Claim& claim : inside) {
        if (rules_.task_aligned || claim.iou >= threshold) claims_.push_back(claim);
      }
    }
    settle_claims();
  }

  void ignore_anchors_on(const Box& region) {
    // An object keeps an anchor unless the region overlaps that anchor more.
    const auto ignore = [&](int64_t anchor) {
      if (const int32_t object = matches_[anchor]; object >= 0) {
        const Box box = grid_.anchor(anchor);
        if (box_iou(region, box) <= box_iou(boxes_[object], box) + kTie) return;
      }
      set_match(anchor, kIgnored);
    };
    for (const Plane& plane : grid_.planes()) {
      for_each_above_background(plane, region, [&](int64_t anchor, double) { ignore(anchor); });
    }
    for (const Level& level : grid_.levels()) {
      const Span rows = level.cells_near(region.y, region.reach_y());
      const Span columns = level.cells_near(region.x, region.reach_x());
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          if (!region.contains(level.centre(column), level.centre(row))) continue;
          for (size_t shape = 0; shape < level.shapes.size(); ++shape) ignore(level.anchor(row, column, shape));
        }
      }
    }
    if (const int64_t best = search_.find(region, [](int64_t) { return true; }); best != kNoAnchor) ignore(best);
  }

  void give_best_anchor(int32_t object) {
    const int64_t best = search_.find(boxes_[object], [&](int64_t anchor) {
      return matches_[anchor] < 0 || anchors_held_[matches_[anchor]] > 1;
    });
    if (best == kNoAnchor) {
      ++counts_.unmatched;
    } else {
      set_match(best, object);
    }
  }

  const AnchorGrid& grid_;
  const AssignmentRules rules_;
  int32_t* const matches_;
  const std::vector<Box> boxes_;
  std::vector<int32_t> objects_, regions_;  // Valid rows.
  std::vector<int32_t> anchors_held_;
  std::vector<Claim> claims_;
  AssignmentCounts counts_;
  BestAnchorSearch search_;
  IouQueue queue_;
};

}  // namespace

AssignmentCounts assign(const AnchorGrid& grid, const Objects& objects, const AssignmentRules& rules,
                        int32_t* matches) {
  if (objects.count > INT32_MAX) throw std::invalid_argument("There are more than 2^31 - 1 boxes.");
  if (!(0 < rules.negative_iou && rules.negative_iou <= rules.positive_iou && rules.positive_iou <= 1)) {
    throw std::invalid_argument("The IoU thresholds must satisfy 0 < negative_iou <= positive_iou <= 1.");
  }
  if (rules.class_count < 0 || rules.nearest_cells < 0) {
    throw std::invalid_argument("The counts of classes and of candidates must not be negative.");
  }
  return Assignment(grid, objects, rules, matches).run();
}

}  // namespace rretina
