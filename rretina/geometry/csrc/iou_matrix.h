// The IoU of every box of one list with every box of another.
#pragma once

#include <cstdint>

namespace rretina {

// a [rows, 5], b [columns, 5] -> overlaps [rows, columns].
void iou_matrix(const double* a, int64_t rows, const double* b, int64_t columns, double* overlaps);

}  // namespace rretina
