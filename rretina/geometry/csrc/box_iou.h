// Exact IoU of rotated boxes, several pairs an instruction.
#pragma once

#include "box.h"

namespace rretina {

// Boxes stored column by column, as vector instructions need them.
struct BoxBatch {
  static constexpr int kCapacity = 256;

  int size = 0;
  alignas(32) double x[kCapacity] = {}, y[kCapacity] = {}, half_w[kCapacity] = {}, half_h[kCapacity] = {},
                     cos[kCapacity] = {}, sin[kCapacity] = {};

  bool full() const { return size == kCapacity; }
  Box operator[](int i) const { return {x[i], y[i], half_w[i], half_h[i], cos[i], sin[i]}; }
  void add(const Box& box) {
    const int i = size++;
    x[i] = box.x, y[i] = box.y, half_w[i] = box.half_w, half_h[i] = box.half_h, cos[i] = box.cos, sin[i] = box.sin;
  }
};

// Writes the IoU of `box` with each of `batch`. `overlaps` has room for kCapacity values, whatever the batch's size.
void batch_iou(const Box& box, const BoxBatch& batch, double* overlaps);

// The same value, to the bit, for one pair.
double box_iou(const Box& a, const Box& b);

// The vector instructions that batch_iou uses on this processor.
const char* instruction_set();

// Collects boxes to compare with one box, and reports them to `receive(tag, iou)` in order, a batch at a time.
class IouQueue {
 public:
  template <class Receive>
  void push(const Box& box, const Box& other, int64_t tag, Receive&& receive) {
    tags_[batch_.size] = tag;
    batch_.add(other);
    if (batch_.full()) flush(box, receive);
  }

  template <class Receive>
  void flush(const Box& box, Receive&& receive) {
    const int count = batch_.size;
    if (count == 0) return;
    batch_iou(box, batch_, overlaps_);
    batch_.size = 0;
    for (int i = 0; i < count; ++i) receive(tags_[i], overlaps_[i]);
  }

 private:
  BoxBatch batch_;
  int64_t tags_[BoxBatch::kCapacity];
  double overlaps_[BoxBatch::kCapacity];
};

}  // namespace rretina
