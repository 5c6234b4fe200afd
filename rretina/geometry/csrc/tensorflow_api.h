// The part of TensorFlow's stable C API that the ops use. It is looked up in the running process, so the build needs
// no TensorFlow and one binary serves every version.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace rretina::tf {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct KernelContext;
struct ShapeContext;

enum DataType : int { kDouble = 2, kInt32 = 3, kInt64 = 9 };
enum Code : int { kOk = 0, kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };

using Compute = void (*)(void*, KernelContext*);
using InferShapes = void (*)(ShapeContext*, Status*);

// Each entry is the result type, the name after "TF_", and the parameters.
#define RRETINA_TF_FUNCTIONS(F)                                                                             \
  F(Status*, NewStatus, ())                                                                                 \
  F(void, DeleteStatus, (Status*))                                                                          \
  F(void, SetStatus, (Status*, Code, const char*))                                                          \
  F(Code, GetCode, (const Status*))                                                                         \
  F(const char*, Message, (const Status*))                                                                  \
  F(OpBuilder*, NewOpDefinitionBuilder, (const char*))                                                      \
  F(void, OpDefinitionBuilderAddInput, (OpBuilder*, const char*))                                           \
  F(void, OpDefinitionBuilderAddOutput, (OpBuilder*, const char*))                                          \
  F(void, OpDefinitionBuilderSetShapeInferenceFunction, (OpBuilder*, InferShapes))                          \
  F(void, ShapeInferenceContextSetUnknownShape, (ShapeContext*, Status*))                                   \
  F(void, RegisterOpDefinition, (OpBuilder*, Status*))                                                      \
  F(KernelBuilder*, NewKernelBuilder, (const char*, const char*, void* (*)(void*), Compute, void (*)(void*))) \
  F(void, RegisterKernelBuilder, (const char*, KernelBuilder*, Status*))                                    \
  F(void, GetInput, (KernelContext*, int, Tensor**, Status*))                                               \
  F(Tensor*, AllocateOutput, (KernelContext*, int, DataType, const int64_t*, int, size_t, Status*))         \
  F(void, OpKernelContext_Failure, (KernelContext*, Status*))                                               \
  F(int, NumDims, (const Tensor*))                                                                          \
  F(int64_t, Dim, (const Tensor*, int))                                                                     \
  F(void*, TensorData, (const Tensor*))                                                                     \
  F(void, DeleteTensor, (Tensor*))

#define RRETINA_DECLARE(Result, name, parameters) inline Result(*name) parameters = nullptr;
RRETINA_TF_FUNCTIONS(RRETINA_DECLARE)
#undef RRETINA_DECLARE

// `framework` is the path of a libtensorflow_framework that is already loaded.
inline void look_up_functions(const char* framework) {
  void* library = dlopen(framework, RTLD_NOW | RTLD_NOLOAD);
  if (!library) throw std::runtime_error(std::string(framework) + " is not loaded");
#define RRETINA_LOOK_UP(Result, name, parameters)                       \
  name = reinterpret_cast<decltype(name)>(dlsym(library, "TF_" #name)); \
  if (!name) throw std::runtime_error("this TensorFlow has no TF_" #name);
  RRETINA_TF_FUNCTIONS(RRETINA_LOOK_UP)
#undef RRETINA_LOOK_UP
}

}  // namespace rretina::tf
