#include "gpu.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "features/monitors.h"
#include "system.h"

namespace gpuprof {
namespace {

#define VALUE_FIELDS(F) F(double, value) F(uint32_t, correlation) F(uint32_t, metric)
GPUPROF_ROW(ValueRow, VALUE_FIELDS);

#define MISS_FIELDS(F) F(uint32_t, correlation) F(uint8_t, reason)
GPUPROF_ROW(MissRow, MISS_FIELDS);

#define AWAITED_FIELDS(F) F(uint32_t, correlation)
GPUPROF_ROW(AwaitedRow, AWAITED_FIELDS);

constexpr size_t kBatchRanges = 256;
constexpr uint32_t kOurs = 0;
constexpr char kDurationMetric[] = "gpu__time_duration.sum";
// From CUDA 13.2, `sass` metrics read 0 for a kernel that concurrent tracing has rewritten too.
constexpr uint32_t kFirstVersionWithPatchClash = 130200;

// Before 12.9, CUPTI has no callback for CUDA 13's batched copies, and counts the kernels that carry them out.
bool sees_every_launch() { return cupti_version() >= 27 || driver_version() < 13000; }

struct CurrentContext {
  explicit CurrentContext(CUcontext context) : is_pushed(DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS) {}
  ~CurrentContext() {
    CUcontext popped;
    if (is_pushed) DRIVER(cuCtxPopCurrent)(&popped);
  }
  const bool is_pushed;
};

}  // namespace

CounterLog::CounterLog(Session& session)
    : session(session),
      metrics(session.plan.all("counter")),
      patches_kernels(std::any_of(metrics.begin(), metrics.end(),
                                  [](const std::string& name) { return name.find("sass") != std::string::npos; })),
      replays_few(session.plan.number("counter_only_hot", 0)),
      may_batch(!patches_kernels && !replays_few && sees_every_launch()),
      keeps_caches(session.plan.number("counter_warm_caches", 0)),
      values_(session.spool.rows<ValueRow>("cupti.counter_values")),
      misses_(session.spool.rows<MissRow>("cupti.counter_misses")),
      awaited_(session.spool.rows<AwaitedRow>("cupti.counter_awaited")) {}

void CounterLog::describe(const RangeProfiler& profiler) {
  if (is_described_.exchange(true)) return;
  session.spool.log(event("counter_setup")
                        .number("passes", profiler.passes())
                        .number("warm_caches", keeps_caches)
                        .number("only_hot", replays_few));
  for (size_t metric = 0; metric < metrics.size(); ++metric) {
    session.spool.log(event("counter")
                          .number("metric", metric)
                          .text("name", metrics[metric])
                          .text("dimension", profiler.dimension(metric)));
  }
}

void CounterLog::await(uint32_t correlation) { awaited_.append(AwaitedRow{correlation}); }

void CounterLog::add(uint32_t correlation, const std::vector<double>& values) {
  for (uint32_t metric = 0; metric < values.size(); ++metric)
    values_.append(ValueRow{values[metric], correlation, metric});
}

void CounterLog::miss(uint32_t correlation, Miss reason) { misses_.append(MissRow{correlation, uint8_t(reason)}); }

void CounterLog::fail(const std::string& reason) {
  session.spool.log(event("counter_failure").text("message", reason));
  // Under `gpuprof run` the summary tells of it, once for all processes.
  if (session.how == Session::Start::kInProcess && !has_warned_.exchange(true))
    warn("recording times without counters: " + reason);
}

void CounterLog::caches_kept() {
  if (!has_told_of_caches_.exchange(true)) session.spool.log(event("counter_caches_kept"));
}

bool GpuCounters::begin(const CUpti_CallbackData& launch, bool may_batch) {
  const CUcontext context = launch.context;
  const size_t max_ranges = may_batch && !has_met_strays_ ? kBatchRanges : 1;
  if (profiler_ && (context != context_ || profiler_->max_ranges() > max_ranges)) release();
  if (has_failed_) return false;
  DRIVER(cuCtxSynchronize)();  // with the gate still open, since earlier work may be waiting for another thread's call
  log_.gates.hold(launch, true);
  try {
    std::optional<MonitorTurn> turn;
    if (!is_open_) turn.emplace();
    if (!profiler_) {
      context_ = context;
      log_.describe(profiler_.emplace(context, device_, log_.metrics, max_ranges));
    }
    // The counters see the whole context, so earlier work must be over. A fault in it is the program's to find.
    if (DRIVER(cuCtxSynchronize)() != CUDA_SUCCESS) {
      collect();
      return false;
    }
    // Opening a batch fills the cache, so there the evictor comes second and is a range of the batch.
    if (!is_open_ && profiler_->max_ranges() > 1) {
      if (!log_.batches.enter()) {
        turn.reset();
        return begin(launch, false);
      }
      open();
    }
    evict(context);
    if (!is_open_) open();
    return true;
  } catch (const Failure& error) {
    give_up(error.what());
    return false;
  }
}

void GpuCounters::end(uint32_t correlation, bool was_launched) {
  if (was_launched) batch_.push_back(correlation);
  // The next launch needs room for itself and the evictor.
  if (!was_launched || batch_.size() + 2 > profiler_->max_ranges()) collect();
}

void GpuCounters::open() {
  const bool patches_clash = log_.patches_kernels && cupti_version() >= kFirstVersionWithPatchClash;
  if (profiler_->max_ranges() > 1 || patches_clash) trace_serially(true);
  profiler_->start();
  is_open_ = true;
}

void GpuCounters::evict(CUcontext context) {
  if (log_.keeps_caches) return;
  if (!evictors_.try_emplace(context, device_).first->second.evict()) return log_.caches_kept();
  if (is_open_) batch_.push_back(kOurs);
  DRIVER(cuCtxSynchronize)();
}

void GpuCounters::collect() {
  if (!std::exchange(is_open_, false)) return;
  const CallGates::Alone alone(log_.gates, context_);
  const std::vector<uint32_t> batch = std::exchange(batch_, {});
  try {
    const CurrentContext current(context_);
    const size_t counted = profiler_->finish();
    const bool is_whole = counted == batch.size();
    const Miss why = counted ? Miss::kNoResult : Miss::kNothingCounted;
    trace_serially(false);
    has_met_strays_ |= !is_whole;
    for (size_t range = 0; range < batch.size(); ++range) {
      if (batch[range] == kOurs) continue;
      if (!is_whole) {
        log_.miss(batch[range], why);
        continue;
      }
      const std::vector<double> values = profiler_->values(range);
      log_.add(batch[range], values);
      const auto duration = std::find(log_.metrics.begin(), log_.metrics.end(), kDurationMetric);
      if (duration != log_.metrics.end()) duration_ns_ = std::fmax(0, values[duration - log_.metrics.begin()]);
    }
  } catch (const Failure& error) {
    give_up(error.what());
  }
}

// Concurrent tracing adds instructions to every warp, which a batch would count. Kernel replay leaves them out itself.
void GpuCounters::trace_serially(bool on) {
  if (std::exchange(is_serial_, on) == on) return;
  const auto concurrent = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, serial = CUPTI_ACTIVITY_KIND_KERNEL;
  CUPTI(cuptiActivityDisable)(on ? concurrent : serial);
  const CUptiResult result =
      log_.session.window.is_tracing() ? CUPTI(cuptiActivityEnable)(on ? serial : concurrent) : CUPTI_SUCCESS;
  if (const uint64_t since_ns = on ? 0 : log_.batches.leave())
    log_.session.spool.log(event("batch_beside_gpu").number("from", since_ns).number("to", now_ns()));
  check(result, "trace the GPU");
}

void GpuCounters::release() {
  const CallGates::Alone alone(log_.gates, context_);
  collect();
  profiler_.reset();
  for (auto& [context, evictor] : evictors_) evictor.release();
}

void GpuCounters::forget(CUcontext context) {
  if (context == context_) release();
  evictors_.erase(context);
}

void GpuCounters::give_up(const std::string& reason) {
  has_failed_ = true;
  is_open_ = false;
  log_.fail(reason);
  release();
  never_throw([this] { trace_serially(false); });
}

}  // namespace gpuprof
