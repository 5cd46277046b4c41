// Runtime and driver calls.
//
// Switching CUPTI's call records on makes every call in the program dearer, even those that are then switched
// off one by one, and PyTorch makes six to a launch. So by default the calls that start GPU work or wait for it
// are timed here, in callbacks, which leave the others alone. Only `--collect calls` uses the records.
#include <cstring>
#include <vector>

#include "call_row.h"
#include "call_timer.h"
#include "gpu_fault.h"
#include "session.h"

namespace gpuprof {
namespace {

// A launch that the driver refused has no kernel to be missed.
#define FAILED_FIELDS(F) F(uint64_t, time) F(uint32_t, correlation)
GPUPROF_ROW(FailedRow, FAILED_FIELDS);

constexpr CUpti_CallbackDomain kDomains[] = {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API};
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME};

const char* name_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const char* text = nullptr;
  return CUPTI(cuptiGetCallbackName)(domain, id, &text) == CUPTI_SUCCESS ? text : nullptr;
}

// By name, so that the calls of newer releases are found too.
bool starts_or_awaits_work(const char* name) {
  const auto has = [name](const char* part) { return std::strstr(name, part) != nullptr; };
  if (has("Node")) return false;  // these only build graphs
  return has("Launch") || has("Memcpy") || has("Memset") || has("Synchronize") || has("StreamWaitEvent");
}

class Calls : public Feature {
 public:
  explicit Calls(Session& session)
      : session_(session),
        failed_(session.spool.rows<FailedRow>("cupti.failed_calls")),
        calls_(session.spool.rows<CallRow>("cupti.calls")) {}

 protected:
  uint32_t name_id(bool is_runtime, CUpti_CallbackId id) {
    uint32_t& name = name_ids_[is_runtime][id];
    return name != Names::kNone ? name : name = session_.names.id(name_of(kDomains[is_runtime], id));
  }

  Session& session_;
  Stream &failed_, &calls_;

 private:
  uint32_t name_ids_[2][Session::kCallIdLimit] = {};
};

class LaunchCalls : public Calls {
 public:
  using Calls::Calls;

  void start() override {
    call_timer::start([this](uint32_t thread, const call_timer::Call* call, const call_timer::Call* last) {
      for (rows_.clear(); call != last; ++call) {
        if (call->has_failed) failed_.append(FailedRow{call->end, call->correlation});
        rows_.push_back({call->start, call->end, name_id(call->is_runtime, call->id), thread, call->correlation});
      }
      calls_.append_all(rows_);
    });
    for (const auto domain : kDomains) {
      for (CUpti_CallbackId id = 1; id < Session::kCallIdLimit; ++id) {
        const char* name = name_of(domain, id);
        // A kernel's launch always reaches the driver, and watching it twice would add a fifth to the cost.
        if (!name || (domain == CUPTI_CB_DOMAIN_RUNTIME_API && std::strstr(name, "LaunchKernel"))) continue;
        if (starts_or_awaits_work(name)) session_.time_call(domain, id, true);
        if (std::strstr(name, "LaunchKernel")) launches_.push_back(id);
      }
    }
  }

  void drain(bool) override { call_timer::collect(); }

  // Only kernel launches lose their callbacks. If that of a driver's wait is switched off while a thread is in it,
  // CUPTI 13.0 gives all of that thread's later calls and kernels one correlation id.
  void set_tracing(bool on) override {
    call_timer::set_paused(!on);
    for (const auto id : launches_) session_.time_call(CUPTI_CB_DOMAIN_DRIVER_API, id, on);
  }

  // cuptiUnsubscribe frees a list that callbacks walk with no lock, so launches must have left it by then.
  void stop() override {
    call_timer::stop();
    set_tracing(false);
  }

 private:
  std::vector<CUpti_CallbackId> launches_;
  std::vector<CallRow> rows_;
};

class EveryCall : public Calls {
 public:
  using Calls::Calls;

  void start() override {
    for (const auto kind : kKinds) check(CUPTI(cuptiActivityEnable)(kind), "trace CUDA calls");
  }

  void stop() override {
    for (const auto kind : kKinds) CUPTI(cuptiActivityDisable)(kind);
  }

  void set_tracing(bool on) override { on ? start() : stop(); }

  bool on_record(const CUpti_Activity& record) override {
    if (record.kind != kKinds[0] && record.kind != kKinds[1]) return false;
    const auto& call = reinterpret_cast<const CUpti_ActivityAPI&>(record);
    if (call.cbid >= Session::kCallIdLimit) return false;
    gpu_fault::notice(call.returnValue);
    const uint32_t name = name_id(record.kind == CUPTI_ACTIVITY_KIND_RUNTIME, call.cbid);
    if (call.returnValue) failed_.append(FailedRow{call.end, call.correlationId});
    calls_.append(CallRow{call.start, call.end, name, call.threadId, call.correlationId});
    return true;
  }
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  if (session.plan.collects("calls")) return std::make_unique<EveryCall>(session);
  return std::make_unique<LaunchCalls>(session);
});

}  // namespace
}  // namespace gpuprof
