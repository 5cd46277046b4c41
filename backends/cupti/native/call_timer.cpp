#include "call_timer.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>
#include <utility>

#include "gpu_fault.h"
#include "system.h"

namespace gpuprof::call_timer {
namespace {

// Small, so that it stays in the core's cache and a full one is handed over in a microsecond or two.
constexpr uint32_t kBatchCalls = 256;

struct Batch {
  struct Open {
    uint64_t start = 0;
    uint32_t correlation = 0;
  } driver, runtime;
  std::atomic<uint32_t> finished{0};  // written only by the batch's thread
  uint32_t collected = 0;             // under the lock
  const uint32_t thread = thread_id();
  Call calls[kBatchCalls];
};

struct Shared {
  std::mutex mutex;
  std::set<Batch*> batches;
  Sink sink;
};

Shared& shared = *new Shared;  // never destroyed: threads may end after static destructors have run
std::atomic<bool> is_timing{false};
thread_local Batch* own_batch = nullptr;

void hand_over(Batch& batch) {
  const uint32_t finished = batch.finished.load(std::memory_order_acquire);
  const uint32_t first = std::exchange(batch.collected, finished);
  if (shared.sink && first < finished) shared.sink(batch.thread, batch.calls + first, batch.calls + finished);
}

void empty(Batch& batch) {
  std::lock_guard lock(shared.mutex);
  never_throw([&] { hand_over(batch); });
  batch.finished = batch.collected = 0;
}

// A key rather than a thread_local destructor, which would run for the main thread before the exit handlers.
void begin_thread() {
  static const pid_t owner = getpid();
  static const pthread_key_t ending = [] {
    pthread_key_t key;
    pthread_key_create(&key, [](void*) {
      if (getpid() != owner) return;  // in a forked child, the lock may be held for ever
      empty(*own_batch);
      std::lock_guard lock(shared.mutex);
      shared.batches.erase(own_batch);
      delete std::exchange(own_batch, nullptr);
    });
    return key;
  }();
  std::lock_guard lock(shared.mutex);
  own_batch = *shared.batches.insert(new Batch).first;
  pthread_setspecific(ending, own_batch);
}

}  // namespace

void start(Sink sink) {
  collect();  // calls that ended after the last capture did, which go nowhere
  std::lock_guard lock(shared.mutex);
  shared.sink = std::move(sink);
  is_timing = true;
}

void set_paused(bool paused) { is_timing = !paused; }

void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept {
  if (!own_batch) never_throw(begin_thread);
  Batch* const batch = own_batch;
  if (!batch) return;
  const bool is_runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  // The driver's calls inside a runtime call share its id, and are part of it.
  if (!is_runtime && batch->runtime.start && batch->runtime.correlation == call.correlationId) return;
  Batch::Open& open = is_runtime ? batch->runtime : batch->driver;
  if (call.callbackSite == CUPTI_API_ENTER) {
    open = {is_timing.load(std::memory_order_relaxed) ? now_ns() : 0, call.correlationId};
  } else if (open.start && open.correlation == call.correlationId) {
    const uint32_t at = batch->finished.load(std::memory_order_relaxed);
    const int result = call.functionReturnValue ? *static_cast<const int*>(call.functionReturnValue) : 0;
    batch->calls[at] = {std::exchange(open.start, 0), now_ns(), call.correlationId, uint16_t(id), is_runtime, !!result};
    batch->finished.store(at + 1, std::memory_order_release);
    if (at + 1 == kBatchCalls) empty(*batch);
    gpu_fault::notice(result);
  }
}

void collect() {
  std::lock_guard lock(shared.mutex);
  for (Batch* batch : shared.batches) hand_over(*batch);
}

void stop() {
  is_timing = false;
  never_throw(collect);
  std::lock_guard lock(shared.mutex);
  shared.sink = nullptr;
}

}  // namespace gpuprof::call_timer
