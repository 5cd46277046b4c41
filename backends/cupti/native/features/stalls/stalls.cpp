// Stall reasons by instruction, through the PC Sampling API. A launch starts its context's sampler, and a wait for
// the GPU or a change of window empties it. The stretch between is an epoch: no launch has samples in two.
// CUPTI refuses to switch tracing on while a sampler exists, so none is made before every feature has started.
// If the GPU refuses a sampler, CUPTI shuts itself down, tracing and all, and can crash the program. So the monitors
// are asked for first.
#include <optional>
#include <utility>

#include "features/cubins.h"
#include "features/call_gates.h"
#include "features/launch_calls.h"
#include "features/monitors.h"
#include "features/selection.h"
#include "rows.h"
#include "session.h"
#include "system.h"

namespace gpuprof {
namespace {

// CUPTI sums samples by instruction until they are read, so reading seldom keeps the spool small.
constexpr uint64_t kReadIntervalNs = 1'000'000'000;
constexpr CUdevice kNoDevice = -1;

// CUPTI's sampling calls use the driver, whose callbacks must not come back in here.
thread_local bool is_inside = false;

// From the question until the launch has returned, since that is when a serialized sampler takes the monitors.
thread_local std::optional<MonitorTurn> turn;

// One context's sampler. After a failure there is none, and it is not tried again.
struct Slot {
  std::mutex mutex;
  std::unique_ptr<Sampler> sampler;
  std::once_flag choosing;
  // After a failure, or on a GPU that was not chosen.
  std::atomic<bool> is_left_out{false};
  uint32_t epoch = 0;
  uint64_t first_launch_ns = 0;
  std::atomic<uint64_t> last_launch_ns{0};
  std::atomic<bool> is_in_epoch{false};
  std::atomic<bool> has_unloaded{false};
  std::atomic<CUdevice> held_device{kNoDevice};

  void let_go() {
    sampler.reset();
    held_device = kNoDevice;
  }
};

class Stalls : public Feature {
 public:
  explicit Stalls(Session& session)
      : session_(session),
        settings_{session.plan.text("sampling_mode") == "serialized",
                  uint32_t(session.plan.number("sampling_period_log2", 0)),
                  size_t(session.plan.number("sampling_buffer_bytes", 0))},
        devices_(session.plan.all("sampling_device")),
        cubins_(session.spool, Cubins::Kept::kAll),
        writer_(session, cubins_),
        selection_(session.plan) {}

  void start() override {
    Cubins::watch(session_);
    session_.watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
    gates_.watch(session_);
  }

  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || is_inside || OwnCalls::in_progress()) return;
    const auto& site = *static_cast<const CUpti_CallbackData*>(data);
    if (const Call call = kind_of(id); call != Call::kOther) never_throw([&] { on_call(call, site); });
    gates_.pass(id, site);
  }

  void drain(bool settled) override {
    if (settled && !captures_) {
      session_.gpus.for_each_context([this](CUcontext context) {
        if (slot_of(context)->is_left_out) return;
        const CallGates::Alone alone(gates_, context);
        if (!captures_) use(context, [this](Slot& slot) { end_epoch(slot); });
      });
    } else if (!settings_.is_serialized && now_ns(CLOCK_MONOTONIC) - last_read_ns_ > kReadIntervalNs) {
      last_read_ns_ = now_ns(CLOCK_MONOTONIC);
      for (const CUcontext context : contexts()) use(context, read, Wait::kNo);
    }
  }

  std::string remark_on_kernel(uint32_t correlation, const std::string& mangled_name) override {
    return writer_.tally.take(correlation, mangled_name);
  }

  void stop() override {
    is_stopped_ = true;
    for (const CUcontext context : contexts()) {
      if (slot_of(context)->is_left_out) continue;
      const CallGates::Alone alone(gates_, context);
      use(context, [this](Slot& slot) { close(slot); });
    }
    gates_.close();
  }

 private:
  // Not where the driver may hold a lock that the slot's present user needs. That user reads anyway.
  enum class Wait { kNo, kYes };

  void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& resource) {
    const auto* module = static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED && session_.how == Session::Start::kInjected && devices_.empty()) {
      // This takes no hardware yet. One that is made inside a graph's launch misses all of that launch.
      // A later context may share its GPU with a running sampler, and CUPTI does not survive a second there.
      if (!has_had_context_.exchange(true)) use(resource.context, [&](Slot& slot) { open(slot, resource.context); });
    } else if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
      use(resource.context, [this](Slot& slot) { close(slot); });
      std::lock_guard lock(slots_mutex_);
      slots_.erase(resource.context);  // the next context may get the same address
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED) {
      cubins_.on_loaded(*module);
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
      cubins_.on_loaded(*module);
      // New code may take the addresses of what was unloaded, and CUPTI wants its samples read in between.
      if (slot_of(resource.context)->has_unloaded.exchange(false)) use(resource.context, read, Wait::kNo);
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
      slot_of(resource.context)->has_unloaded = true;
      use(resource.context, read, Wait::kNo);
      cubins_.on_unloaded(*module);
      if (!has_unloaded_.exchange(true)) session_.spool.log(event("module_unloaded"));
    }
  }

  void on_call(Call call, const CUpti_CallbackData& site) {
    const bool is_entry = site.callbackSite == CUPTI_API_ENTER;
    if (call != Call::kLaunch && call != Call::kExtendedLaunch) has_graphs_ = true;
    if (call == Call::kBeginCapture) {
      if (is_entry) gates_.hold(site, false), ++captures_;  // so that none begins during a switch
      if (!is_entry && *static_cast<const CUresult*>(site.functionReturnValue) != CUDA_SUCCESS) --captures_;
    } else if (call == Call::kEndCapture) {
      if (!is_entry && captures_ > 0) --captures_;
    } else if (is_entry) {
      // Switching waits for the GPU, which would ruin a graph being captured.
      captures_ ? gates_.hold(site, false) : before_launch(site);
    } else {
      if (settings_.is_serialized) use(site.context, read);
      turn.reset();
    }
  }

  void before_launch(const CUpti_CallbackData& launch) {
    const bool is_wanted = needs_samples(launch);
    const uint64_t now = now_ns();
    const auto known = slot_of(launch.context);
    std::call_once(known->choosing, [&] {
      if (!is_current_device_chosen()) known->is_left_out = true;
    });
    if (known->is_left_out) return;
    // CUPTI would serialize them too, but lets the busiest thread go first for ever.
    const bool is_serialized = settings_.is_serialized && is_wanted;
    gates_.hold(launch, is_serialized);
    if (known->is_in_epoch != is_wanted) {
      if (!is_serialized) gates_.hold(launch, true);
      if (captures_) return;
      use(launch.context, [&](Slot& slot) { is_wanted ? begin_epoch(slot, launch.context, now) : end_epoch(slot); });
    }
    known->last_launch_ns = now;
  }

  // The converter applies the filters exactly. This only spares the other launches from being serialized, which it
  // cannot do once there are graphs: their kernels have no calls to be counted by.
  bool needs_samples(const CUpti_CallbackData& launch) {
    const bool is_on = session_.window.is_wanted();
    if (was_window_on_ != is_on && was_window_on_.exchange(is_on) != is_on)
      session_.spool.log(event("sampling_window").number("correlation", launch.correlationId).number("is_on", is_on));
    if (!is_on) return false;
    return !settings_.is_serialized || has_graphs_ || !launch.symbolName ||
           selection_.choose({launch.symbolName}) != CounterSelection::Choice::kLeave;
  }

  bool is_current_device_chosen() const {
    CUdevice device;
    return devices_.empty() || DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS ||
           std::count(devices_.begin(), devices_.end(), std::to_string(device));
  }

  void open(Slot& slot, CUcontext context) {
    if (slot.sampler || slot.is_left_out || is_stopped_) return;
    const auto write = [this, &slot](auto&... batch) { writer_.write(slot.epoch, batch...); };
    slot.sampler = std::make_unique<Sampler>(context, settings_, write);
  }

  void claim_monitors(Slot& slot, CUcontext context) {
    CUdevice device = 0;
    DRIVER(cuCtxGetDevice)(&device);
    turn.emplace();
    {
      std::lock_guard lock(slots_mutex_);
      for (const auto& [other_context, other] : slots_) {
        if (other->held_device == device)
          throw Failure("a GPU samples one CUDA context at a time, and another of this process was first.");
      }
      slot.held_device = device;
    }
    ask_for_monitors(context);
  }

  // On a thread of its own, as CUDA calls inside a callback cost the launch its call record.
  void ask_for_monitors(CUcontext context) {
    CUptiResult result = CUPTI_SUCCESS;
    const auto ask = [&] {
      const OwnCalls own(session_.spool);
      std::vector<uint8_t> image;
      is_inside = true;
      if (DRIVER(cuCtxSetCurrent)(context) == CUDA_SUCCESS) result = read_availability(context, image);
    };
    quiet_thread("gpuprof-ask", [&] { never_throw(ask); }).join();
    // Any other answer is about counters, which a GPU may lack and still sample.
    if (result == CUPTI_ERROR_HARDWARE_BUSY || result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)
      check(result, "start PC sampling");
  }

  static void read(Slot& slot) {
    if (slot.sampler) slot.sampler->read();
  }

  void begin_epoch(Slot& slot, CUcontext context, uint64_t first_launch_ns) {
    if (slot.is_in_epoch) return;
    if (slot.held_device == kNoDevice && !slot.is_left_out && !is_stopped_) {
      claim_monitors(slot, context);
      open(slot, context);
    }
    if (slot.sampler) slot.sampler->resume();
    slot.epoch = ++last_epoch_;
    slot.first_launch_ns = first_launch_ns;
    slot.is_in_epoch = true;
  }

  void end_epoch(Slot& slot) {
    if (!slot.is_in_epoch.exchange(false) || !slot.sampler) return;
    session_.spool.log(event("sample_epoch")
                           .number("epoch", slot.epoch)
                           .number("first_launch", slot.first_launch_ns)
                           .number("last_launch", std::max<uint64_t>(slot.first_launch_ns, slot.last_launch_ns)));
    slot.sampler->pause();
  }

  void close(Slot& slot) {
    end_epoch(slot);
    slot.let_go();
  }

  // A failure ends this context's sampling, and nothing else.
  template <class Action>
  void use(CUcontext context, Action action, Wait wait = Wait::kYes) {
    if (is_inside || !context) return;
    const auto slot = slot_of(context);
    const auto lock =
        wait == Wait::kYes ? std::unique_lock(slot->mutex) : std::unique_lock(slot->mutex, std::try_to_lock);
    if (!lock) return;
    is_inside = true;
    try {
      action(*slot);
    } catch (const std::exception& error) {
      session_.spool.log(event("sampling_failed").text("message", error.what()));
      // Under `gpuprof run` the summary tells of it, once for all processes.
      if (session_.how == Session::Start::kInProcess && !has_warned_.exchange(true))
        warn(std::string("recording times without stalls: ") + error.what());
      slot->let_go();
      slot->is_left_out = true;
    }
    is_inside = false;
  }

  std::shared_ptr<Slot> slot_of(CUcontext context) {
    std::lock_guard lock(slots_mutex_);
    auto& slot = slots_[context];
    return slot ? slot : slot = std::make_shared<Slot>();
  }

  std::vector<CUcontext> contexts() {
    std::lock_guard lock(slots_mutex_);
    std::vector<CUcontext> all;
    for (const auto& [context, slot] : slots_) all.push_back(context);
    return all;
  }

  Session& session_;
  const SamplerSettings settings_;
  const std::vector<std::string> devices_;
  CallGates gates_;
  Cubins cubins_;
  SampleWriter writer_;
  CounterSelection selection_;
  std::mutex slots_mutex_;
  std::map<CUcontext, std::shared_ptr<Slot>> slots_;
  std::atomic<bool> is_stopped_{false}, has_graphs_{false}, has_unloaded_{false}, has_warned_{false};
  std::atomic<bool> was_window_on_{true}, has_had_context_{false};
  std::atomic<int> captures_{0};
  std::atomic<uint32_t> last_epoch_{0};
  uint64_t last_read_ns_ = now_ns(CLOCK_MONOTONIC);
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.plan.collects("stalls") ? std::make_unique<Stalls>(session) : nullptr;
});

}  // namespace
}  // namespace gpuprof
