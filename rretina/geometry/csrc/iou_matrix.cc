#include "iou_matrix.h"

#include "box_iou.h"
#include "parallel.h"

namespace rretina {
namespace {

constexpr int kBlock = BoxBatch::kCapacity;
constexpr int64_t kPairsPerPiece = 1 << 17;

// Boxes and their upright bounds, column by column.
struct Block {
  BoxBatch boxes;
  double left[kBlock], top[kBlock], right[kBlock], bottom[kBlock];

  void add(const Box& box) {
    const Bounds bounds = box.bounds();
    const int i = boxes.size;
    left[i] = bounds.left, top[i] = bounds.top, right[i] = bounds.right, bottom[i] = bounds.bottom;
    boxes.add(box);
  }
};

// Writes the IoU of `box` with each of the block.
void fill_line(const Box& box, const Block& block, IouQueue& queue, double* __restrict out) {
  const Bounds bounds = box.bounds();
  const int size = block.boxes.size;
  // One vectorized pass both zeroes the distant pairs and marks the others.
  for (int i = 0; i < size; ++i) {
    const double gap_x = std::max(block.left[i] - bounds.right, bounds.left - block.right[i]);
    const double gap_y = std::max(block.top[i] - bounds.bottom, bounds.top - block.bottom[i]);
    out[i] = std::max(gap_x, gap_y) > 0 ? 0.0 : 1.0;
  }
  int near[kBlock], near_count = 0;
  for (int i = 0; i < size; ++i) {
    near[near_count] = i;
    near_count += out[i] > 0;
  }

  if (3 * near_count > 2 * size) {  // Gathering would cost more than it saves.
    double overlaps[kBlock];
    batch_iou(box, block.boxes, overlaps);
    for (int i = 0; i < size; ++i) out[i] *= overlaps[i];
    return;
  }
  const auto store = [&](int64_t i, double overlap) { out[i] = overlap; };
  for (int k = 0; k < near_count; ++k) queue.push(box, block.boxes[near[k]], near[k], store);
  queue.flush(box, store);
}

}  // namespace

void iou_matrix(const double* a, int64_t rows, const double* b, int64_t columns, double* overlaps) {
  if (rows == 0 || columns == 0) return;
  const std::vector<Box> row_boxes = read_boxes(a, rows), column_boxes = read_boxes(b, columns);
  std::vector<Block> blocks((columns + kBlock - 1) / kBlock);
  for (int64_t column = 0; column < columns; ++column) blocks[column / kBlock].add(column_boxes[column]);
  parallel_for(rows, std::max<int64_t>(1, kPairsPerPiece / columns), [&](int64_t begin, int64_t end) {
    IouQueue queue;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < columns; column += kBlock) {
        fill_line(row_boxes[row], blocks[column / kBlock], queue, overlaps + row * columns + column);
      }
    }
  });
}

}  // namespace rretina
