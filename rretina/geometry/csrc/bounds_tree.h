// A fixed tree over upright rectangles. Unlike a grid, it has no cell size for a huge or distant box to spoil.
#pragma once

#include "box.h"

namespace rretina {

class BoundsTree {
 public:
  // Indexes `shapes[i].bounds()` under `i`.
  template <class Shape>
  explicit BoundsTree(const std::vector<Shape>& shapes) {
    entries_.reserve(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Bounds bounds = shapes[i].bounds();
      if (!bounds.empty()) entries_.push_back({bounds, static_cast<int64_t>(i)});
    }
    if (!entries_.empty()) build(0, entries_.size());
  }

  // Calls `visit(i)` for each shape whose bounds meet `query`.
  template <class Visit>
  void for_each_near(const Bounds& query, Visit&& visit) const {
    for (size_t at = 0; at < nodes_.size();) {
      const Node& node = nodes_[at];
      if (!node.bounds.meets(query)) {
        at = node.after;
        continue;
      }
      for (size_t i = node.begin; i < node.end; ++i) {
        if (entries_[i].bounds.meets(query)) visit(entries_[i].index);
      }
      ++at;
    }
  }

 private:
  struct Entry {
    Bounds bounds;
    int64_t index;
  };
  // Nodes are in depth-first order. `after` is the next one that is no descendant; only leaves have entries.
  struct Node {
    Bounds bounds;
    size_t begin = 0, end = 0, after = 0;
  };

  Bounds build(size_t begin, size_t end);
  size_t split(size_t begin, size_t end);

  std::vector<Entry> entries_;
  std::vector<Node> nodes_;
};

}  // namespace rretina
