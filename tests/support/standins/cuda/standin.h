// Between the stand-in driver and the stand-in CUPTI, which meet as the real ones do: CUPTI attaches to the driver.
#pragma once

#include <cuda.h>
#include <cupti.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Tracer {
  virtual void call(CUpti_CallbackDomain domain, CUpti_CallbackId id, uint32_t correlation, uint64_t start) = 0;
  // `done_ns` is when the pretend GPU finishes the work; until then the record is unfinished.
  virtual void work(const void* record, size_t bytes, uint64_t done_ns) = 0;
  virtual void callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) = 0;
  virtual bool wants_kernels() { return false; }
  virtual bool wants_whole_graphs() { return false; }
};

EXPORT void standin_attach(Tracer* tracer);
// For the driver's other files. Null until CUPTI is loaded.
EXPORT Tracer* standin_tracer();
EXPORT uint32_t standin_next_correlation();
// Of this thread's last call. Ids are not consecutive, since the collector's threads take some.
EXPORT uint32_t standin_finished_correlation();
EXPORT uint32_t standin_reserve_correlation();
EXPORT bool standin_is_launching(CUcontext context);

EXPORT bool standin_traces_kernels();

// Null in the old release, which has no sampler.
__attribute__((weak)) bool has_sampler();

inline uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

inline long setting(const char* name, long otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atol(value) : otherwise;
}

// Widens a gap that another thread would otherwise hit only by chance. That thread may end it, by setting 0.
inline void dawdle(const char* milliseconds) {
  for (long slept = 0; slept < setting(milliseconds, 0); ++slept) usleep(1000);
}
