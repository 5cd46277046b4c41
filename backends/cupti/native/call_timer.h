// Times CUDA calls on the program's own threads.
//
// This runs twice in every launch, so it takes no lock, makes no atomic read-modify-write and touches nothing
// that a capture owns. Each thread fills a batch of its own, which is collected now and then.
#pragma once

#include <cstdint>
#include <functional>

#include "libraries.h"

namespace gpuprof::call_timer {

struct Call {
  uint64_t start, end;
  uint32_t correlation;
  uint16_t id;
  bool is_runtime, has_failed;
};

// Gets finished calls on any thread, one batch at a time.
using Sink = std::function<void(uint32_t thread, const Call* first, const Call* last)>;

void start(Sink sink);
void set_paused(bool paused);
void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call) noexcept;
// Hands every thread's finished calls to the sink.
void collect();
// Collects, and lets go of the sink.
void stop();

}  // namespace gpuprof::call_timer
