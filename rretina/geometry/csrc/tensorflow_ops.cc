// IoU, NMS and assignment as TensorFlow ops for the CPU. ops.py registers and calls them.
#include <memory>

#include "assign.h"
#include "binding.h"
#include "iou_matrix.h"
#include "nms.h"
#include "tensorflow_api.h"

namespace rretina {
namespace {

constexpr int64_t kAny = -1;

using Shape = std::vector<int64_t>;
using OwnedStatus = std::unique_ptr<tf::Status, void (*)(tf::Status*)>;
using OwnedTensor = std::unique_ptr<tf::Tensor, void (*)(tf::Tensor*)>;

OwnedStatus new_status() { return {tf::NewStatus(), tf::DeleteStatus}; }

void throw_if_failed(const OwnedStatus& status) {
  if (tf::GetCode(status.get()) == tf::kResourceExhausted) throw std::bad_alloc();
  if (tf::GetCode(status.get()) != tf::kOk) throw std::runtime_error(tf::Message(status.get()));
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + (size == kAny ? "N" : std::to_string(size));
  return "[" + text + "]";
}

template <class T>
struct Input {
  const T* data;
  Shape shape;
};

// One run of a kernel. Inputs and outputs are taken in the order of the op's definition, which also fixes their types.
class Call {
 public:
  explicit Call(tf::KernelContext* context) : context_(context) {}

  template <class T>
  Input<T> input(const char* name, const Shape& expected) {
    tf::Tensor* tensor = nullptr;
    tf::GetInput(context_, inputs_++, &tensor, status_.get());
    hold(tensor);
    Shape shape(tf::NumDims(tensor));
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = tf::Dim(tensor, static_cast<int>(i));
    const auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
    if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(), fits)) {
      throw std::invalid_argument(name + (" must have shape " + describe(expected)) + ", got " + describe(shape) + ".");
    }
    return {static_cast<const T*>(tf::TensorData(tensor)), shape};
  }

  template <class T>
  T scalar(const char* name) {
    return *input<T>(name, {}).data;
  }

  template <class T>
  T* output(tf::DataType type, const Shape& shape) {
    int64_t bytes = sizeof(T);
    for (const int64_t size : shape) {
      if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
    }
    const int rank = static_cast<int>(shape.size());
    tf::Tensor* tensor = tf::AllocateOutput(context_, outputs_++, type, shape.data(), rank, bytes, status_.get());
    hold(tensor);
    return static_cast<T*>(tf::TensorData(tensor));
  }

 private:
  void hold(tf::Tensor* tensor) {
    OwnedTensor owned(tensor, tf::DeleteTensor);
    throw_if_failed(status_);
    if (!owned) throw std::bad_alloc();
    held_.push_back(std::move(owned));
  }

  tf::KernelContext* context_;
  OwnedStatus status_ = new_status();
  std::vector<OwnedTensor> held_;
  int inputs_ = 0, outputs_ = 0;
};

void iou_kernel(Call& call) {
  const auto a = call.input<double>("a", {kAny, kBoxValues}), b = call.input<double>("b", {kAny, kBoxValues});
  iou_matrix(a.data, a.shape[0], b.data, b.shape[0], call.output<double>(tf::kDouble, {a.shape[0], b.shape[0]}));
}

void nms_kernel(Call& call) {
  const auto boxes = call.input<double>("boxes", {kAny, kBoxValues});
  const int64_t count = boxes.shape[0];
  const Ranking ranking{count, call.input<double>("scores", {count}).data, call.input<int64_t>("labels", {count}).data,
                        call.scalar<double>("threshold")};
  const std::vector<int64_t> kept = box_nms(boxes.data, ranking);
  std::copy(kept.begin(), kept.end(), call.output<int64_t>(tf::kInt64, {static_cast<int64_t>(kept.size())}));
}

void assign_kernel(Call& call) {
  const auto boxes = call.input<double>("boxes", {kAny, kBoxValues});
  const int64_t count = boxes.shape[0];
  const Objects objects{count, boxes.data, call.input<int64_t>("labels", {count}).data,
                        call.input<uint8_t>("ignore", {count}).data};
  const auto levels = call.input<int64_t>("levels", {kAny, 2});
  const auto shapes = call.input<double>("shapes", {levels.shape[0], kAny, 3});
  const AssignmentRules rules{call.scalar<int64_t>("class_count"), call.scalar<int64_t>("nearest_cells"),
                              call.scalar<double>("positive_iou"), call.scalar<double>("negative_iou"),
                              call.scalar<int64_t>("task_aligned")};
  const AnchorGrid grid(levels.data, levels.shape[0], shapes.data, shapes.shape[1], call.scalar<double>("offset"));
  const AssignmentCounts counts = assign(grid, objects, rules, call.output<int32_t>(tf::kInt32, {grid.anchor_count()}));
  *call.output<int32_t>(tf::kInt32, {}) = counts.invalid;
  *call.output<int32_t>(tf::kInt32, {}) = counts.unmatched;
}

template <void (*kernel)(Call&)>
void compute(void*, tf::KernelContext* context) {
  char message[kMessageSize];
  const Outcome outcome = guarded(message, [&] {
    Call call(context);
    kernel(call);
  });
  if (outcome == kDone) return;
  const tf::Code code =
      outcome == kBadArgument ? tf::kInvalidArgument : outcome == kOutOfMemory ? tf::kResourceExhausted : tf::kInternal;
  const OwnedStatus status = new_status();
  tf::SetStatus(status.get(), code, message);
  tf::OpKernelContext_Failure(context, status.get());
}

void register_op(const char* name, std::initializer_list<const char*> inputs,
                 std::initializer_list<const char*> outputs, tf::Compute kernel) {
  const OwnedStatus status = new_status();
  tf::OpBuilder* op = tf::NewOpDefinitionBuilder(name);
  for (const char* input : inputs) tf::OpDefinitionBuilderAddInput(op, input);
  for (const char* output : outputs) tf::OpDefinitionBuilderAddOutput(op, output);
  tf::OpDefinitionBuilderSetShapeInferenceFunction(op, tf::ShapeInferenceContextSetUnknownShape);
  tf::RegisterOpDefinition(op, status.get());
  throw_if_failed(status);
  tf::RegisterKernelBuilder(name, tf::NewKernelBuilder(name, "CPU", nullptr, kernel, nullptr), status.get());
  throw_if_failed(status);
}

void register_ops(const char* framework) {
  tf::look_up_functions(framework);
  register_op("RretinaIou", {"a: double", "b: double"}, {"iou: double"}, compute<iou_kernel>);
  register_op("RretinaNms", {"boxes: double", "scores: double", "labels: int64", "threshold: double"}, {"kept: int64"},
              compute<nms_kernel>);
  register_op("RretinaAssign",
              {"boxes: double", "labels: int64", "ignore: bool", "levels: int64", "shapes: double",
               "class_count: int64", "nearest_cells: int64", "positive_iou: double", "negative_iou: double",
               "task_aligned: int64", "offset: double"},
              {"matches: int32", "invalid: int32", "unmatched: int32"}, compute<assign_kernel>);
}

}  // namespace
}  // namespace rretina

RRETINA_EXPORT int rretina_register_ops(const char* framework, char* message) {
  return rretina::guarded(message, [&] {
    // TensorFlow aborts the process if an op is registered twice.
    [[maybe_unused]] static const bool once = (rretina::register_ops(framework), true);
  });
}
