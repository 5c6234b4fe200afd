// In the frame of the smaller box, that box is |x| <= a, |y| <= b. By Green's theorem the shared area is the sum, over
// the other box's edges, of the integral of clamp(x, -a, a) dy where |y| <= b. That is continuous in its inputs, so
// shared and collinear edges are no special case, and it has no branch and no vertex list, so it vectorizes.
#include "box_iou.h"

#include <cstring>

#define RRETINA_INLINE inline __attribute__((always_inline))

namespace rretina {
namespace {

// By value, unlike std::min and std::max, so that each is one vector instruction.
RRETINA_INLINE double lesser(double a, double b) { return a < b ? a : b; }
RRETINA_INLINE double greater(double a, double b) { return a > b ? a : b; }
RRETINA_INLINE double clamp(double value, double low, double high) { return lesser(greater(value, low), high); }

// 1 / (the power of two at or below `length`). Scaling by it is exact.
RRETINA_INLINE double inverse_magnitude(double length) {
  constexpr uint64_t kExponent = 0x7FF0000000000000, kTwiceBias = 0x7FE0000000000000;
  uint64_t bits;
  std::memcpy(&bits, &length, sizeof bits);
  bits = kTwiceBias - (bits & kExponent);
  std::memcpy(&length, &bits, sizeof bits);
  return length;
}

// A unit vector with no negative part, and the inverses of its parts.
struct Direction {
  double dx, dy, per_dx, per_dy;
};

// The integral along the edge (x, y) + t * direction, for |t| <= half.
RRETINA_INLINE double edge_integral(double x, double y, double half, Direction along, double a, double b) {
  const double start = clamp((-b - y) * along.per_dy, -half, half);
  const double stop = clamp((b - y) * along.per_dy, -half, half);
  const double enter = clamp((-a - x) * along.per_dx, start, stop);
  const double leave = clamp((a - x) * along.per_dx, start, stop);
  const double outside = a * ((stop - leave) - (enter - start));
  return along.dy * (outside + (leave - enter) * (x + 0.5 * along.dx * (enter + leave)));
}

// A pair in the frame of its smaller box, whose half sides are a and b. The rest describes the other box.
struct Pose {
  double a, b, x, y, w, h, cos, sin;
};

RRETINA_INLINE Pose pose_of(const Box p, const Box q) {
  // Lengths are in units of the pair's longest side, so that no area overflows or vanishes.
  const double scale = inverse_magnitude(greater(greater(p.half_w, p.half_h), greater(q.half_w, q.half_h)));
  const double p_w = p.half_w * scale, p_h = p.half_h * scale, q_w = q.half_w * scale, q_h = q.half_h * scale;
  const double p_area = p_w * p_h, q_area = q_w * q_h;

  // Ties are broken by value, so that the order of the arguments cannot matter.
  double order = q.cos - p.cos;
  order = q.sin != p.sin ? q.sin - p.sin : order;
  order = q_w != p_w ? q_w - p_w : order;
  order = q.y != p.y ? q.y - p.y : order;
  order = q.x != p.x ? q.x - p.x : order;
  order = q_area != p_area ? q_area - p_area : order;
  const bool swap = order < 0;
  const double a = swap ? q_w : p_w, b = swap ? q_h : p_h, w = swap ? p_w : q_w, h = swap ? p_h : q_h;
  const double frame_cos = swap ? q.cos : p.cos, frame_sin = swap ? q.sin : p.sin;
  const double towards = swap ? -scale : scale;
  const double dx = (q.x - p.x) * towards, dy = (q.y - p.y) * towards;

  // Mirror the frame so that the other box's angle lies in the first quadrant.
  const double turn_cos = p.cos * q.cos + p.sin * q.sin, turn_sin = p.cos * q.sin - p.sin * q.cos;
  const double x = dx * frame_cos + dy * frame_sin;
  const double y = (dy * frame_cos - dx * frame_sin) * std::copysign(1.0, turn_cos * turn_sin * towards);
  const double cos = turn_sin == 0 ? 1.0 : std::abs(turn_cos), sin = std::abs(turn_sin);
  return {a, b, x, y, w, h, cos, sin};
}

RRETINA_INLINE double shared_area(const Pose pose) {
  const auto [a, b, x, y, w, h, cos, sin] = pose;
  constexpr double kTiny = 1e-100;
  const double per_cos = 1 / greater(cos, kTiny), per_sin = 1 / greater(sin, kTiny);
  const Direction along_w{cos, sin, per_cos, per_sin}, along_h{sin, cos, per_sin, per_cos};
  return (edge_integral(x + h * sin, y - h * cos, w, along_w, a, b) -
          edge_integral(x - h * sin, y + h * cos, w, along_w, a, b)) +
         (edge_integral(w * cos - x, y - w * sin, h, along_h, a, b) -
          edge_integral(-w * cos - x, y + w * sin, h, along_h, a, b));
}

RRETINA_INLINE double iou_from(const Pose pose, double shared) {
  const auto [a, b, x, y, w, h, cos, sin] = pose;
  const double overlap = shared / (4 * (a * b + w * h) - shared);
  // The sum leaves rounding dust for disjoint boxes; separating axes make those exactly 0. NaN fails every test.
  const bool touching = (std::abs(x) < a + w * cos + h * sin) & (std::abs(y) < b + w * sin + h * cos) &
                        (std::abs(x * cos + y * sin) < w + a * cos + b * sin) &
                        (std::abs(y * cos - x * sin) < h + a * sin + b * cos) & (a * b > 0) & (overlap > 0);
  return touching ? lesser(overlap, 1.0) : 0.0;
}

// Three short loops run much faster than one long one, whose rounds the processor cannot overlap.
RRETINA_INLINE void batch_loop(const Box box, const BoxBatch& batch, double* __restrict overlaps) {
  const int whole_vectors = (batch.size + 3) & ~3;  // Cheaper than a scalar tail.
  constexpr int kSize = BoxBatch::kCapacity + 8;  // Columns a power of two apart would evict each other from the cache.
  alignas(32) double a[kSize], b[kSize], x[kSize], y[kSize], w[kSize], h[kSize], cos[kSize], sin[kSize];
  for (int i = 0; i < whole_vectors; ++i) {
    const Pose pose = pose_of(box, batch[i]);
    a[i] = pose.a, b[i] = pose.b, x[i] = pose.x, y[i] = pose.y;
    w[i] = pose.w, h[i] = pose.h, cos[i] = pose.cos, sin[i] = pose.sin;
  }
  for (int i = 0; i < whole_vectors; ++i) {
    overlaps[i] = shared_area({a[i], b[i], x[i], y[i], w[i], h[i], cos[i], sin[i]});
  }
  for (int i = 0; i < whole_vectors; ++i) {
    overlaps[i] = iou_from({a[i], b[i], x[i], y[i], w[i], h[i], cos[i], sin[i]}, overlaps[i]);
  }
}

#if defined(__x86_64__)
constexpr const char* kBaseline = "SSE2";
bool has_avx2() { return __builtin_cpu_supports("avx2"); }
#define RRETINA_AVX2 __attribute__((target("avx2")))
#else
constexpr const char* kBaseline = "baseline vectors";
bool has_avx2() { return false; }
#define RRETINA_AVX2
#endif

RRETINA_AVX2 void batch_loop_avx2(const Box& box, const BoxBatch& batch, double* __restrict overlaps) {
  batch_loop(box, batch, overlaps);
}

}  // namespace

void batch_iou(const Box& box, const BoxBatch& batch, double* __restrict overlaps) {
  if (has_avx2()) return batch_loop_avx2(box, batch, overlaps);
  batch_loop(box, batch, overlaps);
}

double box_iou(const Box& a, const Box& b) {
  const Pose pose = pose_of(a, b);
  return iou_from(pose, shared_area(pose));
}

const char* instruction_set() { return has_avx2() ? "AVX2" : kBaseline; }

}  // namespace rretina
