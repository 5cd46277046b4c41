// Drives the CUPTI collector from many threads. It runs under `gpuprof run`, for the plan and the conversion.
// usage: collector LIBRARY injected|inside
#include <cuda.h>

#include <cstdint>
#include <string>

#include "stress.h"

extern "C" {
void standin_runtime_launch(const char* name);
void standin_graph_launch(int nodes, bool with_stale_id);
void standin_copy_graph(int from, int to, int nodes);
void standin_memory(bool is_free, int kind, uint64_t address, uint64_t bytes, uint64_t pool_bytes);
void standin_load_cubin(const char* cubin, size_t bytes);
void standin_use_cubin();
void standin_launched();
uint32_t standin_coming_correlation();
void standin_sample(uint32_t correlation, const char* function, uint64_t offset, const char* reason, uint32_t count);
CUresult cuProfilerStart();
CUresult cuProfilerStop();
}

namespace {

constexpr int kLanes = 4, kCaptures = 6, kDeviceMemory = 3;

// NVTX's table of its core functions, by their ids.
enum { kMark = 2, kStart = 5, kEnd = 7, kPush = 9, kPop = 11, kNvtxIds };
void* nvtx[kNvtxIds];
CUcontext contexts[2];

void attach_nvtx(void* library) {
  static void** slots[kNvtxIds];
  for (int id = 0; id < kNvtxIds; ++id) slots[id] = &nvtx[id];
  static const struct {
    size_t size;
    int (*module_table)(int, void****, unsigned*);
  } callbacks{sizeof callbacks, [](int module, void**** table, unsigned* last) -> int {
                return *table = slots, *last = kNvtxIds - 1, module == 1;
              }};
  const auto exports = +[](uint32_t) -> const void* { return &callbacks; };
  REQUIRE(function_of<int(decltype(exports))>(library, "InitializeInjectionNvtx2")(exports));
}

void push(const char* name) { reinterpret_cast<int (*)(const char*)>(nvtx[kPush])(name); }
void pop() { reinterpret_cast<int (*)()>(nvtx[kPop])(); }

void work(int lane, int number) {
  const std::string name = "kernel" + std::to_string(number % 40);
  const uint64_t address = (uint64_t(lane + 1) << 40) + number * 4096ull;
  CUfunction kernel;
  cuCtxSetCurrent(contexts[0]);
  cuModuleGetFunction(&kernel, nullptr, name.c_str());
  push(lane ? name.c_str() : "step");
  reinterpret_cast<void (*)(const char*)>(nvtx[kMark])("mark");
  const uint64_t range = reinterpret_cast<uint64_t (*)(const char*)>(nvtx[kStart])("range");
  standin_memory(false, kDeviceMemory, address, 4096, number % 2 << 20);
  standin_use_cubin();
  standin_sample(standin_coming_correlation(), name.c_str(), 16, "smsp__pcsamp_warps_issue_stalled_wait", 2);
  // Now and then more than a thread's batch of calls holds.
  for (int count = (number + lane) % 32 ? 4 : 300; count--;)
    REQUIRE(cuLaunchKernel(kernel, 1 + lane, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr) == CUDA_SUCCESS);
  standin_launched();
  if (lane == 1) cuCtxSetCurrent(contexts[1]);
  standin_runtime_launch("clustered");
  standin_copy_graph(4, 5, 3);
  standin_graph_launch(3, false);
  cuMemsetD32(address, 0, 16);
  cuMemcpyDtoH(nullptr, address, 64);
  standin_memory(true, kDeviceMemory, address, 4096, number % 2 << 20);
  if (lane == 2) number % 4 == 3 ? cuProfilerStop() : cuProfilerStart();
  cuCtxSynchronize();
  reinterpret_cast<void (*)(uint64_t)>(nvtx[kEnd])(range);
  pop();
  usleep(1000);
}

}  // namespace

// Older runtimes of ThreadSanitizer do not see this call, which a std::timed_mutex makes, take its lock.
extern "C" __attribute__((visibility("default"))) int pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock,
                                                                              const timespec* end) noexcept {
  for (timespec now; pthread_mutex_trylock(mutex); usleep(100)) {
    clock_gettime(clock, &now);
    if (std::pair(now.tv_sec, now.tv_nsec) >= std::pair(end->tv_sec, end->tv_nsec)) return ETIMEDOUT;
  }
  return 0;
}

int main(int, char** arguments) {
  const bool is_injected = std::string(arguments[2]) == "injected";
  is_injected ? setenv("CUDA_INJECTION64_PATH", arguments[1], true) : unsetenv("CUDA_INJECTION64_PATH");
  void* library = dlopen(arguments[1], RTLD_NOW);
  REQUIRE(library);
  const auto start = function_of<const char*(const char*)>(library, "gpuprof_start");
  const auto stop = function_of<void()>(library, "gpuprof_stop"), flush = function_of<void()>(library, "gpuprof_flush");
  const auto want_tracing = function_of<void(int)>(library, "gpuprof_want_tracing");
  const auto is_window_open = function_of<int()>(library, "gpuprof_is_window_open");
  const auto begin = [&] { REQUIRE(is_injected || !start(std::getenv("GPUPROF_CUPTI_PLAN"))); };

  attach_nvtx(library);
  push("before CUDA");
  REQUIRE(cuInit(0) == CUDA_SUCCESS);
  for (int device = 0; device < 2; ++device) cuDevicePrimaryCtxRetain(&contexts[device], device);
  cuCtxSetCurrent(contexts[0]);
  standin_load_cubin("code", 4);
  pop();
  {
    const Crowd crowd(kLanes, work);
    const Crowd asking(1, [&](int, int) { is_window_open(), usleep(3000); });
    for (int capture = 0; capture < kCaptures; ++capture) {
      begin();
      crowd.await_rounds(24);
      want_tracing(false);
      crowd.await_rounds(4);
      want_tracing(true);
      crowd.await_rounds(10);
      // Long enough for the collector's own timers.
      if (capture == 1) usleep(300'000);
      if (capture % 2) flush();
      if (!is_injected) stop();
    }
  }
  begin();
  work(0, 0);
  flush();
  in_forked_child([&] { push("child"), pop(), flush(), stop(); });
  // The exit comes while threads are still launching.
  static const Crowd* const unfinished = new Crowd(kLanes, work);
  unfinished->await_rounds(20);
}
