// One capture, from taking CUPTI to giving it back.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "buffers.h"
#include "feature.h"
#include "gpus.h"
#include "names.h"
#include "plan.h"
#include "spool.h"
#include "window.h"

namespace gpuprof {

class Session {
 public:
  enum class Start { kInjected, kInProcess };
  enum class Stop { kRequested, kAtExit };

  // These six are called under one lock (see entry.cpp). A failed start is logged in the spool, then thrown.
  static void start(const std::string& plan_path, Start how);
  static void flush();
  static void stop(Stop why);
  static void want_tracing(bool wanted);
  static bool is_window_open();
  static bool has_seen_step();
  // A forked child has neither our threads nor CUPTI's, so it must touch nothing.
  static void abandon_after_fork();

  Session(const std::string& plan_path, Start how);

  // Has Feature::on_callback called for this. A call that the driver or CUPTI is too old to have is passed over.
  void watch(CUpti_CallbackDomain domain, CUpti_CallbackId id);
  // Has call_timer::on_call called for this driver or runtime call, which costs far less; or no longer.
  void time_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on);
  // For CUDA calls of our own inside a callback, which would be taken for the program's call.
  static void without_callbacks(const std::function<void()>& action);
  // Passes all finished records through the features, and waits for that. It does not wait for the GPU.
  void catch_up(bool settled);
  std::string remarks_on_kernel(uint32_t correlation, const std::string& mangled_name);

  const Plan plan;
  const Start how;
  Spool spool;
  Names names;
  Gpus gpus;
  Window window;

 private:
  static void CUPTIAPI dispatch(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);

  void begin();
  void subscribe();
  void set_up_cupti();
  void wake();
  void enable_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on);
  void set_tracing(bool on);
  void settle();
  void await_unfinished_work();
  void end();
  void end_callbacks();
  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);
  void write_records();
  void read_buffer(Buffers::Filled buffer);
  void tick_until_stopped();
  void stop_ticking();
  void drain(bool settled);
  void look_for_shutdown();
  void on_shutdown();
  void count_dropped();
  void watch_clock();

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::vector<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> awaiting_subscription_;
  std::vector<std::unique_ptr<Feature>> features_;
  std::thread writer_, ticker_;
  std::mutex tick_mutex_, drain_mutex_, messages_mutex_;
  std::condition_variable tick_;
  bool is_stopping_ = false, is_tick_due_ = false;
  bool is_set_up_ = false;
  bool is_dormant_ = false;  // the features that may start late have not
  std::set<std::string> cupti_messages_;
  int64_t clock_offset_ns_;
};

}  // namespace gpuprof
