// What the two bindings share: no C++ exception may cross into Python or TensorFlow.
#pragma once

#include <cstdio>
#include <new>
#include <stdexcept>

#define RRETINA_EXPORT extern "C" __attribute__((visibility("default")))

namespace rretina {

constexpr int kMessageSize = 512;

enum Outcome : int { kDone = 0, kBadArgument = 1, kOutOfMemory = 2, kFailed = 3 };

// Runs `work`. On failure, `message` [kMessageSize] says why.
template <class Work>
Outcome guarded(char* message, Work work) noexcept {
  const auto fail = [&](Outcome outcome, const char* text) {
    std::snprintf(message, kMessageSize, "%s", text);
    return outcome;
  };
  constexpr const char* kNoMemory = "rretina's native library ran out of memory.";
  try {
    work();
    return kDone;
  } catch (const std::invalid_argument& error) {
    return fail(kBadArgument, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kOutOfMemory, kNoMemory);
  } catch (const std::length_error&) {
    return fail(kOutOfMemory, kNoMemory);
  } catch (const std::exception& error) {
    return fail(kFailed, error.what());
  }
}

}  // namespace rretina
