// A stand-in for libcupti that keeps the promises of its headers: per-thread buffers, buffers withheld while
// a record is unfinished, records longer than the client's structs, a drop counter that resets, one subscriber.
// Built with OLD_RELEASE, it lacks what CUDA 12.4 lacked.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "standin.h"

namespace {

constexpr size_t kRecordBytes = 256;

struct Buffer {
  uint8_t* data;
  size_t size, used;
  uint64_t done_ns;
  long thread;  // 0 once it is full
};

// With STANDIN_DELIVERIES naming a file, it gets a line for each buffer: "given CORRELATION..." with its kernels,
// and "reading" when the client begins on it.
void log_delivery(const char* what, const uint8_t* records = nullptr, size_t bytes = 0) {
  static const char* const path = std::getenv("STANDIN_DELIVERIES");
  if (!path) return;
  static const int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
  std::string line = what;
  for (size_t at = 0; at < bytes; at += kRecordBytes) {
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(records + at);
    if (kernel.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !std::strstr(kernel.name, "gpuprof"))
      line += " " + std::to_string(kernel.correlationId);
  }
  line += "\n";
  if (write(file, line.data(), line.size()) < 0) abort();
}

struct Cupti : Tracer {
  std::recursive_mutex mutex;
  CUpti_CallbackFunc subscriber = nullptr;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<int> kinds;
  std::set<std::pair<int, uint32_t>> watched;
  std::list<Buffer> buffers;
  size_t dropped = 0;
  std::atomic<int> times_dear{0};
  std::atomic<bool> is_shut_down{false};
  bool client_clears = false, system_thread_ids = false;

  Cupti() { standin_attach(this); }

  void call(CUpti_CallbackDomain domain, CUpti_CallbackId id, uint32_t correlation, uint64_t start) override {
    std::lock_guard lock(mutex);
    const auto kind = domain == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
    const uint32_t thread = system_thread_ids ? syscall(SYS_gettid) : pthread_self();
    const CUpti_ActivityAPI record{kind, id, start, now(), uint32_t(getpid()), thread, correlation, 0};
    if (kinds.count(kind)) add(&record, sizeof record, 0);
  }

  void work(const void* record, size_t bytes, uint64_t done_ns) override {
    std::lock_guard lock(mutex);
    const auto kind = static_cast<const CUpti_Activity*>(record)->kind;
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kinds.count(CUPTI_ACTIVITY_KIND_KERNEL)) {
      auto serial = *static_cast<const CUpti_ActivityKernel9*>(record);
      serial.kind = CUPTI_ACTIVITY_KIND_KERNEL;
      add(&serial, bytes, done_ns);
    }
    if (kinds.count(kind) || (kind == CUPTI_ACTIVITY_KIND_OPENMP && !kinds.empty())) add(record, bytes, done_ns);
  }

  void callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    std::unique_lock lock(mutex);
    const CUpti_CallbackFunc function = watched.count({domain, id}) ? subscriber : nullptr;
    lock.unlock();
    if (function) function(nullptr, domain, id, data);
  }

  bool wants_kernels() override { return standin_traces_kernels(); }

  bool wants_whole_graphs() override {
    std::lock_guard lock(mutex);
    return kinds.count(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  }

  void add(const void* record, size_t bytes, uint64_t done_ns) {
    const long thread = syscall(SYS_gettid);
    auto open = std::find_if(buffers.begin(), buffers.end(), [&](const Buffer& b) { return b.thread == thread; });
    if (open == buffers.end()) {
      Buffer fresh{nullptr, 0, 0, 0, thread};
      size_t most_records;
      request(&fresh.data, &fresh.size, &most_records);
      if (!fresh.data) return void(++dropped);
      // Each byte against the next: a loop of our own would be slow under the sanitizers.
      if (client_clears && (*fresh.data || std::memcmp(fresh.data, fresh.data + 1, fresh.size - 1))) abort();
      open = buffers.insert(buffers.end(), fresh);
    }
    std::memset(open->data + open->used, 0xAB, kRecordBytes);
    std::memcpy(open->data + open->used, record, bytes);
    open->used += kRecordBytes;
    open->done_ns = std::max(open->done_ns, done_ns);
    if (open->used + kRecordBytes > open->size) {
      open->thread = 0;
      deliver([](const Buffer& buffer) { return !buffer.thread && buffer.done_ns <= now(); });
    }
  }

  template <class Test>
  void deliver(Test is_due) {
    buffers.remove_if([&](Buffer& buffer) {
      if (!is_due(buffer)) return false;
      for (uint8_t* at = buffer.data; at < buffer.data + buffer.used; at += kRecordBytes) {
        auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(at);
        if (kernel.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kernel.end > now()) kernel.start = kernel.end = 0;
      }
      log_delivery("given", buffer.data, buffer.used);
      complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
      return true;
    });
  }
};

Cupti& cupti = *new Cupti;

template <class Set, class Key>
CUptiResult toggle(Set& set, Key key, bool on) {
  std::lock_guard lock(cupti.mutex);
  on ? void(set.insert(key)) : void(set.erase(key));
  return CUPTI_SUCCESS;
}

}  // namespace

#define LOCKED std::lock_guard lock(cupti.mutex)

#ifdef OLD_RELEASE
constexpr uint32_t kVersion = 22;
#else
constexpr uint32_t kVersion = CUPTI_API_VERSION;
#endif

EXPORT CUptiResult cuptiGetVersion(uint32_t* version) {
  return *version = setting("STANDIN_CUPTI", kVersion), CUPTI_SUCCESS;
}
EXPORT CUptiResult cuptiGetTimestamp(uint64_t* time) { return *time = now(), CUPTI_SUCCESS; }

EXPORT CUptiResult cuptiGetResultString(CUptiResult result, const char** name) {
  *name = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_OTHER";
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc function, void*) {
  LOCKED;
  if (const long failure = setting("STANDIN_SUBSCRIBE_RESULT", 0)) return CUptiResult(failure);
  const bool is_too_new = setting("STANDIN_CUDA", 13000) < 13000 || setting("STANDIN_TARGET", 90) < 75;
  if (kVersion >= 130000 && is_too_new) return CUPTI_ERROR_NOT_INITIALIZED;
  if (cupti.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  cupti.subscriber = function;
  ++cupti.times_dear;
  cupti.is_shut_down = false;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&cupti);
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  LOCKED;
  // The real one frees what the callbacks of other threads are reading.
  const auto is_frequent = [](const auto& each) { return each.first <= CUPTI_CB_DOMAIN_RUNTIME_API; };
  if (handle && std::any_of(cupti.watched.begin(), cupti.watched.end(), is_frequent)) abort();
  cupti.subscriber = nullptr;
  cupti.watched.clear();
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                       CUpti_CallbackId id) {
  dawdle("STANDIN_SLOW_WATCH_MS");
  // It names the calls of its own release, and refuses those that the driver lacks. CUDA 13.0's end at 806.
  const bool is_absent = id >= setting("STANDIN_DRIVER_CALLS", 807);
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && is_absent) return CUPTI_ERROR_INVALID_PARAMETER;
  const bool is_frequent =
      id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel || id == CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize;
  cupti.times_dear += on && is_frequent && domain == CUPTI_CB_DOMAIN_DRIVER_API;
  return toggle(cupti.watched, std::pair<int, uint32_t>(domain, id), on);
}

EXPORT CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain) {
  LOCKED;
  if (!on) cupti.watched.erase(cupti.watched.lower_bound({domain, 0}), cupti.watched.lower_bound({domain + 1, 0}));
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiGetCallbackState(uint32_t* is_on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                         CUpti_CallbackId id) {
  LOCKED;
  *is_on = cupti.watched.count({domain, id});
  return cupti.subscriber ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

EXPORT CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  // Generated from the real headers' enumerations when the stand-in is built.
  static const auto* names = new std::map<std::pair<int, uint32_t>, const char*>{
#include "callback_names.inc"
  };
  const auto found = names->find({domain, id});
  return found == names->end() ? CUPTI_ERROR_INVALID_PARAMETER : (*name = found->second, CUPTI_SUCCESS);
}

// As the stand-in driver numbers streams.
EXPORT CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t, uint32_t* id) {
  *id = stream ? reinterpret_cast<uintptr_t>(stream) : 7;
  return context || stream ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

EXPORT CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  LOCKED;
  return cupti.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM, CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t*, void* value) {
  LOCKED;
  if (attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER) cupti.client_clears = *static_cast<uint8_t*>(value);
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                                  CUpti_BuffersCallbackCompleteFunc complete) {
  LOCKED;
  return cupti.request = request, cupti.complete = complete, CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  dawdle("STANDIN_SLOW_ENABLE_MS");
  if (kind == CUPTI_ACTIVITY_KIND_PC_SAMPLING) return CUPTI_ERROR_LEGACY_PROFILER_NOT_SUPPORTED;
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && has_sampler && has_sampler()) return CUPTI_ERROR_NOT_COMPATIBLE;
  ++cupti.times_dear;
  return toggle(cupti.kinds, kind, true);
}

EXPORT CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  dawdle("STANDIN_SLOW_DISABLE_MS");
  if (cupti.is_shut_down) abort();  // the real one reads what it has freed
  return toggle(cupti.kinds, kind, false);
}

EXPORT CUptiResult cuptiActivityFlushAll(uint32_t forced) {
  dawdle("STANDIN_SLOW_FLUSH_MS");
  LOCKED;
  cupti.deliver([&](const Buffer& buffer) { return forced || buffer.done_ns <= now(); });
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + kRecordBytes : buffer;
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (next == buffer) log_delivery("reading"), dawdle("STANDIN_SLOW_READER_MS");
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  LOCKED;
  return *dropped = cupti.dropped, cupti.dropped = 0, CUPTI_SUCCESS;
}

// Another profiler that ignores the refusal to subscribe, and takes the buffers anyway.
EXPORT void standin_take_over() {
  cuptiActivityRegisterCallbacks([](uint8_t** buffer, size_t*, size_t*) { *buffer = nullptr; },
                                 [](CUcontext, uint32_t, uint8_t*, size_t, size_t) {});
}

// As after a fatal error, which is announced, or another tool's cuptiFinalize, which is not.
EXPORT void standin_shut_down(bool is_announced) {
  CUpti_StateData state{};
  state.notification = {CUPTI_ERROR_HARDWARE_BUSY, "the sampler was refused"};
  if (is_announced) cupti.subscriber(nullptr, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
  LOCKED;
  cupti.deliver([](const Buffer&) { return true; });
  cupti.kinds.clear();
  cuptiUnsubscribe(nullptr);
  cupti.is_shut_down = true;
}

#ifndef OLD_RELEASE
EXPORT CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc function, void* data,
                                     CUpti_SubscriberParams* names) {
  const CUptiResult result = cuptiSubscribe(handle, function, data);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) std::strcpy(names->oldSubscriberName, "Nsight Systems");
  return result;
}
#endif

EXPORT bool standin_traces_kernels() {
  LOCKED;
  return cupti.kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

// What a launch still pays for: activity kinds, and its callback.
EXPORT size_t standin_tracing_cost() {
  LOCKED;
  return cupti.kinds.size() + cupti.watched.count({CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel});
}

// How often something was switched on that leaves the real one slower for good.
EXPORT int standin_times_dear() { return cupti.times_dear; }
