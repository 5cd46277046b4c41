// Runtime and driver calls.
//
// Switching CUPTI's call records on makes every call in the program dearer, even those that are then switched
// off one by one, and PyTorch makes six to a launch. So by default the calls that start GPU work, order it or
// can block are timed here, in callbacks, which leave the others alone. Only `--collect calls` uses the records.
#include <vector>

#include "call_row.h"
#include "call_timer.h"
#include "gpu_fault.h"
#include "session.h"

namespace gpuprof {
namespace {

constexpr CUpti_CallbackDomain kDomains[] = {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API};
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME};

// None of these is made for each launch, as those that look up a function or ask for the device are.
bool is_timed_by_default(const ApiCall& call) {
  if (call.has_any({"Node"})) return false;  // these only build graphs
  return allocates_or_frees(call) ||
         call.has_any({"Launch", "Memcpy", "Memset", "Synchronize", "StreamWait", "EventRecord", "cuModuleLoad",
                       "cuLibraryLoad", "cuLinkComplete", "GraphInstantiate"});
}

class Calls : public Feature {
 public:
  explicit Calls(Session& session)
      : session_(session),
        failed_(session.spool.rows<FailedRow>("cupti.failed_calls")),
        calls_(session.spool.rows<CallRow>("cupti.calls")) {}

  bool may_start_late() const override { return true; }

 protected:
  uint32_t name_id(bool is_runtime, CUpti_CallbackId id) {
    uint32_t& name = name_ids_[is_runtime][id];
    return name != Names::kNone ? name : name = session_.names.id(call_name(kDomains[is_runtime], id));
  }

  Session& session_;
  Stream &failed_, &calls_;

 private:
  uint32_t name_ids_[2][kCallIdLimit] = {};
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
    for (const ApiCall& call : api_calls()) {
      // A kernel's launch always reaches the driver, and watching it twice would add a fifth to the cost.
      const bool is_launch = call.has_any({"LaunchKernel"});
      if (is_launch && !call.is_driver()) continue;
      if (is_timed_by_default(call)) session_.time_call(call.domain, call.id, true);
      if (is_launch) launches_.push_back(call.id);
    }
  }

  void drain(bool) override { call_timer::collect(); }

  // Only kernel launches lose their callbacks. If that of a driver's wait is switched off while a thread is in it,
  // CUPTI 13.0 gives all of that thread's later calls and kernels one correlation id.
  void set_tracing(bool on) override {
    call_timer::set_paused(!on);
    for (const auto id : launches_) session_.time_call(CUPTI_CB_DOMAIN_DRIVER_API, id, on);
  }

  void stop() override { call_timer::stop(); }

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
    if (call.cbid >= kCallIdLimit) return false;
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
