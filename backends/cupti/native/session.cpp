#include "session.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "call_timer.h"
#include "system.h"

namespace gpuprof {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 250ms;
constexpr auto kMaxExitWait = 2s;
constexpr auto kMaxBufferWait = 100ms, kCallInFlight = 2ms;
constexpr int64_t kClockStepNs = 1'000'000, kOtherClockNs = 1'000'000'000;
constexpr size_t kMaxCuptiMessages = 16;

std::atomic<bool> is_forked_child{false};
thread_local bool are_callbacks_muted = false;

// Outside the session, so that a launch needs no reference to it.
constexpr uint8_t kTimed = 1, kWatched = 2;
std::atomic<uint8_t> interests[2][kCallIdLimit];

// Null for anything but a driver or runtime call.
std::atomic<uint8_t>* interest_in(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const bool is_runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  const bool is_call = is_runtime || domain == CUPTI_CB_DOMAIN_DRIVER_API;
  return is_call && id < kCallIdLimit ? &interests[is_runtime][id] : nullptr;
}

// Callbacks hold a reference, since the program's threads may be inside one while the capture stops.
std::shared_ptr<Session>& current() {
  static auto* session = new std::shared_ptr<Session>;
  return *session;
}

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *buffer = nullptr;
  if (!is_forked_child) never_throw([&] { *buffer = Buffers::instance().lend(); });
  *bytes = *buffer ? Buffers::kBytes : 0;
  *max_records = 0;
}

void CUPTIAPI take_buffer_back(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  if (!is_forked_child) never_throw([&] { Buffers::instance().take_back(buffer, valid_bytes); });
}

CUptiResult set_flag(CUpti_ActivityAttribute attribute, uint8_t value) {
  size_t size = sizeof value;
  return CUPTI(cuptiActivitySetAttribute)(attribute, &size, &value);
}

// Ranges are timed on the system clock. CUPTI is too, except on WSL or after another tool changed it.
// Changing it needlessly would spoil the first record of every later capture.
void use_system_clock() {
  uint64_t cupti_now = 0;
  if (CUPTI(cuptiGetTimestamp)(&cupti_now) == CUPTI_SUCCESS &&
      std::llabs(int64_t(cupti_now - now_ns())) > kOtherClockNs) {
    CUPTI(cuptiActivityRegisterTimestampCallback)([] { return now_ns(); });
  }
}

void flush_until_all_are_back(uint32_t flags) {
  const auto deadline = std::chrono::steady_clock::now() + kMaxBufferWait;
  for (CUPTI(cuptiActivityFlushAll)(flags); Buffers::instance().lent(); CUPTI(cuptiActivityFlushAll)(flags)) {
    if (std::chrono::steady_clock::now() >= deadline) return;
    std::this_thread::sleep_for(1ms);
  }
}

Spool::Limits spool_limits(const Plan& plan) {
  const auto limit = [&](const char* key, int64_t otherwise) { return uint64_t(plan.number(key, otherwise)); };
  return {limit("spool_limit_bytes", INT64_MAX), limit("segment_bytes", 64 << 20), limit("segment_ns", INT64_MAX)};
}

int64_t clock_offset_ns() {
  // The thread can lose the processor between the two readings, which only ever makes this larger.
  int64_t least = INT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const uint64_t steady = now_ns(CLOCK_MONOTONIC);
    least = std::min(least, int64_t(now_ns() - steady));
  }
  return least;
}

}  // namespace

void Session::start(const std::string& plan_path, Start how) {
  if (is_forked_child)
    throw Failure("this process was forked while its parent was recording. Start it with spawn instead.");
  if (current()) throw Failure("a capture is already running in this process.");
  const auto session = std::make_shared<Session>(plan_path, how);
  try {
    open_libraries(session->plan);
    may_call_cupti = false;
    session->is_dormant_ = session->window.opens_later();
    // Inside a process a refusal is needed now, so that another backend can stand in.
    if (!session->is_dormant_ || how == Start::kInProcess) session->subscribe();
    for (const FeatureFactory make : feature_factories()) {
      if (auto feature = make(*session)) session->features_.push_back(std::move(feature));
    }
    std::atomic_store(&current(), session);
    session->begin();
  } catch (const std::exception& error) {
    session->spool.log(event("failed").text("message", error.what()));
    session->end();
    throw;
  }
}

void Session::flush() {
  if (!is_forked_child && current()) current()->settle();
}

void Session::stop(Stop why) {
  if (is_forked_child || !current()) return;
  const std::shared_ptr<Session> session = current();
  session->stop_ticking();
  never_throw([&] { why == Stop::kRequested ? session->settle() : session->await_unfinished_work(); });
  session->end();
}

void Session::want_tracing(bool wanted) {
  if (is_forked_child) return;
  current() ? current()->window.want_tracing(wanted) : void(early_tracing_wish() = wanted);
}

bool Session::is_window_open() { return !is_forked_child && current() && current()->window.is_open(); }

bool Session::has_seen_step() { return !is_forked_child && current() && current()->window.has_seen_step(); }

void Session::abandon_after_fork() {
  if (current()) is_forked_child = true;
}

Session::Session(const std::string& plan_path, Start how)
    : plan(plan_path),
      how(how),
      spool(plan.folder(), "cupti", spool_limits(plan)),
      names(spool),
      gpus(spool),
      window(plan, spool, [this](bool on) { set_tracing(on); }),
      clock_offset_ns_(clock_offset_ns()) {}

// Under the window's lock.
void Session::set_tracing(bool on) {
  if (is_dormant_ && on) return wake();
  if (is_dormant_ || !may_call_cupti) return;
  for (const auto& feature : features_) never_throw([&] { feature->set_tracing(on); });
}

// If another tool has taken CUPTI meanwhile, the next window tries again.
void Session::wake() {
  const auto succeeds = [this](const auto& action) {
    try {
      return action(), true;
    } catch (const std::exception& error) {
      never_throw([&] { spool.log(event("failed").text("message", error.what())); });
      return false;
    }
  };
  const auto start_cupti = [this] {
    if (!subscriber_) subscribe();
    set_up_cupti();
    gpus.adopt_existing_contexts();
    gpus.on_cuda_started();
  };
  if (!is_set_up_ && !succeeds(start_cupti)) return;
  is_dormant_ = false;
  for (const auto& feature : features_)
    succeeds([&] { feature->may_start_late() ? feature->start() : feature->set_tracing(true); });
}

void Session::time_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on) {
  const bool is_watched = interest_in(domain, id)->fetch_or(kTimed) & kWatched;
  enable_callback(domain, id, on || is_watched);
}

void Session::watch(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (!subscriber_) return void(awaiting_subscription_.emplace_back(domain, id));
  if (auto* interest = interest_in(domain, id)) *interest |= kWatched;
  enable_callback(domain, id, true);
}

// A CUPTI that is newer than the driver names calls that it then refuses. Every driver has cuLaunchKernel.
void Session::enable_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on) {
  const CUptiResult result = CUPTI(cuptiEnableCallback)(on, subscriber_, domain, id);
  const bool is_launch = domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
  const bool may_be_absent = interest_in(domain, id) && !is_launch;
  if (may_call_cupti && (result != CUPTI_ERROR_INVALID_PARAMETER || !may_be_absent)) check(result, "watch the driver");
}

void Session::without_callbacks(const std::function<void()>& action) {
  are_callbacks_muted = true;
  never_throw(action);
  are_callbacks_muted = false;
}

void Session::catch_up(bool settled) {
  drain(settled);
  Buffers::instance().wait_until_drained();
}

std::string Session::remarks_on_kernel(uint32_t correlation, const std::string& mangled_name) {
  std::string remarks;
  for (const auto& feature : features_) {
    if (const std::string remark = feature->remark_on_kernel(correlation, mangled_name); !remark.empty())
      remarks += "  " + remark;
  }
  return remarks;
}

// Subscribing is also the lock that CUPTI's clients agree on, so it comes before any other setting.
// By itself it makes the launch of a graph 0.2 µs slower for each node.
void Session::subscribe() {
  char holder[256] = {};
  CUpti_SubscriberParams names{CUpti_SubscriberParams_STRUCT_SIZE, "gpuprof", holder, sizeof holder - 1};
  CUpti_SubscriberHandle subscriber = nullptr;
  const auto subscribe_by_name = ANY_TIME_CUPTI(cuptiSubscribe_v2);
  const CUptiResult result = subscribe_by_name ? subscribe_by_name(&subscriber, dispatch, nullptr, &names)
                                               : ANY_TIME_CUPTI(cuptiSubscribe)(&subscriber, dispatch, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    const bool is_named = *holder && !std::strstr(holder, "<not provided>");
    throw Failure(std::string("another tool holds CUPTI") + (is_named ? std::string(" (") + holder + ")" : "") + ": " +
                  describe(result) +
                  ". Run without nsys, ncu, cuda-gdb or compute-sanitizer. torch.profiler keeps CUPTI once it has "
                  "run, unless TEARDOWN_CUPTI=1 is set.");
  }
  check(result, "start CUPTI");
  subscriber_ = subscriber;
  may_call_cupti = true;
}

void Session::set_up_cupti() {
  watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  for (const auto& [domain, id] : std::exchange(awaiting_subscription_, {})) watch(domain, id);
  // Older releases lack these, and work without them.
  CUPTI(cuptiEnableDomain)(1, subscriber_, CUPTI_CB_DOMAIN_STATE);
  set_flag(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, 1);
  set_flag(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 1);
  check(CUPTI(cuptiSetThreadIdType)(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM), "ask for system thread ids");
  use_system_clock();
  check(CUPTI(cuptiActivityRegisterCallbacks)(lend_buffer, take_buffer_back), "give CUPTI buffers");
  size_t dropped_before_us = 0;
  CUPTI(cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped_before_us);
  is_set_up_ = true;
}

void Session::begin() {
  spool.log(event("begin")
                .number("time", now_ns())
                .number("cupti_version", cupti_version())
                .number("driver_version", driver_version()));
  Buffers::instance().open();
  writer_ = quiet_thread("gpuprof-write", [this] { write_records(); });
  const auto needs_cupti = [](const auto& feature) { return feature->needs_cupti_at_once(); };
  if (!subscriber_ && std::any_of(features_.begin(), features_.end(), needs_cupti)) subscribe();
  if (subscriber_) set_up_cupti();
  if (how == Start::kInProcess) {
    gpus.adopt_existing_contexts();
    gpus.synchronize();
    gpus.describe();
  }
  for (const auto& feature : features_) {
    if (!is_dormant_ || !feature->may_start_late()) feature->start();
  }
  if (!is_dormant_) gpus.warm_up();
  const uint64_t ready_ns = now_ns();
  window.begin();
  if (how == Start::kInProcess && window.is_wanted()) spool.log(event("measuring").number("time", ready_ns));
  spool.flush();
  ticker_ = quiet_thread("gpuprof-flush", [this] { tick_until_stopped(); });
}

void Session::settle() {
  gpus.describe();
  gpus.synchronize();
  catch_up(true);
  spool.flush();
}

// At exit the driver may be half gone and a kernel may never end, so this asks only CUPTI, and not for long.
void Session::await_unfinished_work() {
  const auto deadline = std::chrono::steady_clock::now() + kMaxExitWait;
  for (drain(false); may_call_cupti && Buffers::instance().lent() && !gpus.has_faulted(); drain(false)) {
    if (std::chrono::steady_clock::now() >= deadline) return gpus.ask_for_fault();
    std::this_thread::sleep_for(2ms);
  }
}

// cuptiFinalize is never called: it crashes when other threads are launching.
void Session::end() {
  stop_ticking();
  if (window.is_wanted()) spool.log(event("measured").number("time", now_ns()));
  window.end();
  look_for_shutdown();
  if (writer_.joinable()) {
    for (const auto& feature : features_) never_throw([&] { feature->stop(); });
    end_callbacks();
    // Other threads may be in the middle of a launch, with a kernel still to run and a buffer that no flush can take.
    std::this_thread::sleep_for(kCallInFlight);
    flush_until_all_are_back(0);
    if (Buffers::instance().lent()) flush_until_all_are_back(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    count_dropped();
    if (const size_t kept = Buffers::instance().lent(); kept && may_call_cupti)
      spool.log(event("buffers_kept").number("count", kept));
    Buffers::instance().close();
    writer_.join();
    never_throw([this] { gpus.report_fault(); });
    // The next tool will expect CUPTI to clear its buffers.
    set_flag(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 0);
  }
  if (subscriber_) CUPTI(cuptiUnsubscribe)(subscriber_);
  for (auto& domain : interests) std::fill(std::begin(domain), std::end(domain), 0);
  std::atomic_store(&current(), std::shared_ptr<Session>());
  spool.finish();
}

// cuptiUnsubscribe frees what callbacks read with no lock, so the program's threads must have left them by then.
// Those for contexts are rare, and are needed until the end.
void Session::end_callbacks() {
  if (!subscriber_) return;
  for (const auto domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API})
    CUPTI(cuptiEnableDomain)(0, subscriber_, domain);
  for (CUpti_CallbackId id = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING + 1; id < CUPTI_CBID_RESOURCE_SIZE; ++id)
    CUPTI(cuptiEnableCallback)(0, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id);
}

void CUPTIAPI Session::dispatch(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (is_forked_child || (are_callbacks_muted && domain != CUPTI_CB_DOMAIN_STATE)) return;
  if (const auto* interest = interest_in(domain, id)) {
    const uint8_t wanted = interest->load(std::memory_order_acquire);
    if (wanted & kTimed) call_timer::on_call(domain, id, *static_cast<const CUpti_CallbackData*>(data));
    if (!(wanted & kWatched)) return;
  }
  if (const auto session = std::atomic_load(&current())) never_throw([&] { session->on_callback(domain, id, data); });
}

void Session::on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_STATE && id != CUPTI_CBID_STATE_WARNING) {
    const auto& told = static_cast<const CUpti_StateData*>(data)->notification;
    const std::string message = "CUPTI reported " + describe(told.result) + ": " + (told.message ? told.message : "");
    std::lock_guard lock(messages_mutex_);
    if (cupti_messages_.size() < kMaxCuptiMessages && cupti_messages_.insert(message).second)
      spool.loss("dropped", message);
  }
  if (domain == CUPTI_CB_DOMAIN_STATE && id == CUPTI_CBID_STATE_FATAL_ERROR) on_shutdown();
  const CUcontext context =
      domain == CUPTI_CB_DOMAIN_RESOURCE ? static_cast<const CUpti_ResourceData*>(data)->context : nullptr;
  if (context && id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    gpus.on_context_created(context);
    std::lock_guard lock(tick_mutex_);
    is_tick_due_ = true;  // so that even a short program has its devices described
    tick_.notify_one();
  }
  for (const auto& feature : features_) feature->on_callback(domain, id, data);
  if (context && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) gpus.on_context_destroyed(context);
}

void Session::write_records() {
  while (const auto buffer = Buffers::instance().next()) {
    never_throw([&] {
      read_buffer(*buffer);
      spool.flush();
    });
    Buffers::instance().recycle(*buffer);
  }
}

void Session::read_buffer(Buffers::Filled buffer) {
  if (!buffer.valid_bytes) return;
  std::map<int, int64_t> unknown_kinds;
  CUpti_Activity* record = nullptr;
  CUptiResult result;
  while ((result = CUPTI(cuptiActivityGetNextRecord)(buffer.data, buffer.valid_bytes, &record)) == CUPTI_SUCCESS) {
    bool is_known = false;
    for (const auto& feature : features_) is_known |= feature->on_record(*record);
    if (!is_known) ++unknown_kinds[record->kind];
  }
  // After a shutdown the rest is not read, since the names in it point into CUPTI's memory.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED && may_call_cupti) spool.log(event("broken_buffer").number("count", 1));
  for (const auto& [kind, count] : unknown_kinds)
    spool.log(event("unknown").number("kind", kind).number("count", count));
}

// CUPTI hands over only full buffers by itself, and a killed program would lose the rest.
void Session::tick_until_stopped() {
  std::unique_lock lock(tick_mutex_);
  while (tick_.wait_for(lock, kTick, [this] { return is_stopping_ || is_tick_due_; }), !is_stopping_) {
    is_tick_due_ = false;
    lock.unlock();
    never_throw([this] {
      gpus.describe();
      drain(false);
      spool.flush();
    });
    lock.lock();
  }
  lock.unlock();
  // A short program can end before the tick that its first context asked for.
  never_throw([this] { gpus.describe(); });
}

void Session::stop_ticking() {
  {
    std::lock_guard lock(tick_mutex_);
    is_stopping_ = true;
    tick_.notify_one();
  }
  if (ticker_.joinable()) ticker_.join();
}

void Session::drain(bool settled) {
  std::lock_guard lock(drain_mutex_);
  look_for_shutdown();
  for (const auto& feature : features_) feature->drain(settled);
  CUPTI(cuptiActivityFlushAll)(0);
  count_dropped();
  gpus.report_fault();
  watch_clock();
}

// It is not announced before CUDA 12.2, nor when another tool calls cuptiFinalize. It ends the subscription.
void Session::look_for_shutdown() {
  if (!may_call_cupti) return;
  uint32_t is_enabled = 0;
  const CUptiResult result = CUPTI(cuptiGetCallbackState)(&is_enabled, subscriber_, CUPTI_CB_DOMAIN_RESOURCE,
                                                          CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  if (result == CUPTI_ERROR_INVALID_PARAMETER) on_shutdown();
}

void Session::on_shutdown() {
  if (may_call_cupti.exchange(false))
    spool.loss("cut_short", "CUPTI was shut down while the program ran, so GPU work is missing from just before then.");
}

void Session::count_dropped() {
  size_t dropped = 0;
  CUPTI(cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped);
  if (dropped) spool.log(event("dropped").number("count", dropped));
}

void Session::watch_clock() {
  const int64_t offset = clock_offset_ns(), step = offset - clock_offset_ns_;
  if (std::llabs(step) > kClockStepNs) spool.log(event("clock_step").number("step", step));
  clock_offset_ns_ = offset;
}

}  // namespace gpuprof
