// Threads for large calls. They live for one call, so forking and unloading stay safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace rretina {

inline int64_t usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

// Calls `work(begin, end)` on consecutive pieces of [0, count), each `piece` long but the last. A piece should be worth
// far more than starting a thread. An exception in any thread is thrown here.
template <class Work>
void parallel_for(int64_t count, int64_t piece, Work work) {
  constexpr int64_t kMostThreads = 16;
  std::atomic<int64_t> next{0};
  const auto take_pieces = [&] {
    for (int64_t begin; (begin = next.fetch_add(piece)) < count;) work(begin, std::min(begin + piece, count));
  };
  const int64_t threads = count < 2 * piece ? 1 : std::min({count / piece, usable_cores(), kMostThreads});
  std::vector<std::future<void>> helpers;
  try {
    for (int64_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, take_pieces));
  } catch (const std::system_error&) {
    // No more threads are to be had; those that run do all the work.
  }
  take_pieces();
  for (auto& helper : helpers) helper.get();
}

}  // namespace rretina
