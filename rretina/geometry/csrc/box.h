// A rotated box, prepared for overlap tests.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace rretina {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kBoxValues = 5;  // cx, cy, w, h, angle

// An upright rectangle. The default one is empty, and meets no finite one.
struct Bounds {
  double left = kInfinity, top = kInfinity, right = -kInfinity, bottom = -kInfinity;

  bool empty() const { return !(left <= right); }
  bool meets(const Bounds& other) const {
    return (left <= other.right) & (other.left <= right) & (top <= other.bottom) & (other.top <= bottom);
  }
  void include(const Bounds& other) {
    left = std::min(left, other.left);
    top = std::min(top, other.top);
    right = std::max(right, other.right);
    bottom = std::max(bottom, other.bottom);
  }
};

// The default box stands for every invalid one, so no NaN or infinity gets past `from`.
struct Box {
  double x = 0, y = 0, half_w = 0, half_h = 0, cos = 1, sin = 0;

  static Box from(double x, double y, double w, double h, double angle) {
    const bool finite =
        std::isfinite(x) && std::isfinite(y) && std::isfinite(w) && std::isfinite(h) && std::isfinite(angle);
    if (!(finite && w / 2 > 0 && h / 2 > 0)) return {};
    return {x, y, w / 2, h / 2, std::cos(angle), std::sin(angle)};
  }

  bool valid() const { return half_w > 0; }
  double area() const { return 4 * half_w * half_h; }
  double reach_x() const { return half_w * std::abs(cos) + half_h * std::abs(sin); }
  double reach_y() const { return half_w * std::abs(sin) + half_h * std::abs(cos); }
  Box at(double new_x, double new_y) const { return {new_x, new_y, half_w, half_h, cos, sin}; }

  Bounds bounds() const {
    return valid() ? Bounds{x - reach_x(), y - reach_y(), x + reach_x(), y + reach_y()} : Bounds{};
  }
  bool contains(double point_x, double point_y) const {
    const double dx = point_x - x, dy = point_y - y;
    return std::abs(dx * cos + dy * sin) < half_w && std::abs(dy * cos - dx * sin) < half_h;
  }
  double squared_distance(double point_x, double point_y) const {
    return (point_x - x) * (point_x - x) + (point_y - y) * (point_y - y);
  }
};

inline std::vector<Box> read_boxes(const double* values, int64_t count) {
  std::vector<Box> boxes;
  boxes.reserve(count);
  for (int64_t row = 0; row < count; ++row) {
    const double* box = values + row * kBoxValues;
    boxes.push_back(Box::from(box[0], box[1], box[2], box[3], box[4]));
  }
  return boxes;
}

}  // namespace rretina
