// The least that a CUPTI tracer can cost: gpuprof's records and buffer settings, with everything thrown away.
// It has no timer and no thread of its own, and only counts kernels to prove that it was tracing.
#include <cupti.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

namespace {

constexpr size_t kBufferBytes = 1 << 20;

std::mutex mutex;
std::vector<uint8_t*> ready;
std::atomic<long> kernels;
CUpti_SubscriberHandle subscriber;
constexpr CUpti_ActivityKind kWorkKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                             CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

uint8_t* fresh_buffer() {
  auto* buffer = static_cast<uint8_t*>(std::aligned_alloc(4096, kBufferBytes));
  explicit_bzero(buffer, kBufferBytes);
  return buffer;
}

void CUPTIAPI lend(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  std::lock_guard lock(mutex);
  if (ready.empty()) ready.push_back(fresh_buffer());
  *buffer = ready.back();
  ready.pop_back();
  *bytes = kBufferBytes;
  *most_records = 0;
}

void CUPTIAPI take_back(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  long count = 0;
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
    count += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  }
  kernels += count;
  std::memset(buffer, 0, kBufferBytes);
  std::lock_guard lock(mutex);
  ready.push_back(buffer);
}

bool is_launch_copy_or_wait(const char* name) {
  if (std::strstr(name, "Node")) return false;
  for (const char* part : {"Launch", "Memcpy", "Memset", "Synchronize", "StreamWaitEvent"}) {
    if (std::strstr(name, part)) return true;
  }
  return false;
}

}  // namespace

// Launch calls come as gpuprof takes them, by callback, or else as CUPTI's own records. Zero on success.
extern "C" int floor_start(int calls_as_records) {
  int failed = cuptiSubscribe(&subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr);
  for (auto flag : {CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER}) {
    uint8_t on = 1;
    size_t size = sizeof on;
    failed |= cuptiActivitySetAttribute(flag, &size, &on);
  }
  while (ready.size() < 4) ready.push_back(fresh_buffer());
  failed |= cuptiActivityRegisterCallbacks(lend, take_back);
  for (auto kind : kWorkKinds) failed |= cuptiActivityEnable(kind);
  for (auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    const bool is_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API;
    // The whole kind on and the rest off: once CUDA is running, single calls switched on yield no records.
    if (calls_as_records)
      failed |= cuptiActivityEnable(is_driver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME);
    for (uint32_t id = 1; id < 2048; ++id) {
      const char* name = nullptr;
      if (cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
      const bool is_wanted = is_launch_copy_or_wait(name);
      const bool is_seen_in_driver = !is_driver && std::strstr(name, "LaunchKernel");
      if (is_wanted && !calls_as_records && !is_seen_in_driver)
        failed |= cuptiEnableCallback(1, subscriber, domain, id);
      if (!is_wanted && calls_as_records)
        (is_driver ? cuptiActivityEnableDriverApi : cuptiActivityEnableRuntimeApi)(id, 0);
    }
  }
  return failed;
}

extern "C" long floor_stop() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  return kernels;
}

// All that a client can undo, short of cuptiFinalize. Zero on success.
extern "C" int floor_leave() {
  int failed = cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  for (auto kind : kWorkKinds) failed |= cuptiActivityDisable(kind);
  return failed | cuptiUnsubscribe(subscriber);
}
