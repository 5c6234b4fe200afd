#include "bounds_tree.h"

namespace rretina {
namespace {

constexpr size_t kLeafSize = 24;
constexpr size_t kSamples = 9;

}  // namespace

Bounds BoundsTree::build(size_t begin, size_t end) {
  const size_t at = nodes_.size();
  nodes_.emplace_back();
  Node node;
  if (end - begin <= kLeafSize) {
    node.begin = begin, node.end = end;
    for (size_t i = begin; i < end; ++i) node.bounds.include(entries_[i].bounds);
  } else {
    const size_t middle = split(begin, end);
    node.bounds = build(begin, middle);
    node.bounds.include(build(middle, end));
  }
  node.after = nodes_.size();
  nodes_[at] = node;
  return node.bounds;
}

// Divides the entries near the median of the side that varies most. Using sides rather than centres also parts large
// boxes from small ones.
size_t BoundsTree::split(size_t begin, size_t end) {
  const size_t count = end - begin;
  double Bounds::*side = &Bounds::left;
  double widest = -1, pivot = 0;
  for (double Bounds::*candidate : {&Bounds::left, &Bounds::top, &Bounds::right, &Bounds::bottom}) {
    double low = kInfinity, high = -kInfinity, sum = 0;
    for (size_t i = 0; i < kSamples; ++i) {
      const double value = entries_[begin + (2 * i + 1) * count / (2 * kSamples)].bounds.*candidate;
      low = std::min(low, value), high = std::max(high, value), sum += value;
    }
    if (high - low > widest) widest = high - low, side = candidate, pivot = sum / kSamples;
  }

  // No branch on the comparison, which no processor could predict.
  size_t middle = begin;
  for (size_t i = begin; i < end; ++i) {
    const bool below = entries_[i].bounds.*side < pivot;
    std::swap(entries_[i], entries_[middle]);
    middle += below;
  }
  if (std::min(middle - begin, end - middle) > count / 8) return middle;

  middle = begin + count / 2;  // The sample misled. The true median keeps the tree shallow.
  std::nth_element(entries_.begin() + begin, entries_.begin() + middle, entries_.begin() + end,
                   [side](const Entry& a, const Entry& b) { return a.bounds.*side < b.bounds.*side; });
  return middle;
}

}  // namespace rretina
