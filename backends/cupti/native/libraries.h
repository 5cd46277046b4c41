// libcupti and the driver, opened at run time so that one build serves CUDA 12 and 13.
#pragma once

#include <cuda.h>
#include <cupti.h>

#include <atomic>
#include <initializer_list>
#include <string>
#include <vector>

#include "plan.h"

namespace gpuprof {

// Picks the copy of libcupti for the life of the process. Throws Failure if there is none that fits.
void open_libraries(const Plan& plan);
const std::string& cupti_path();
uint32_t cupti_version();
int driver_version();

// False until a capture has subscribed, since a call would start CUPTI; and once CUPTI has shut itself down, since a
// call can then crash.
inline std::atomic<bool> may_call_cupti{false};

void* cupti_symbol(const char* name);
void* driver_symbol(const char* name);

template <class Function>
struct Entry;

// A function that this version of the library may lack. Calling it then gives `missing`.
template <class Result, class... Arguments>
struct Entry<Result (*)(Arguments...)> {
  void* address;
  Result missing;

  explicit operator bool() const { return address != nullptr; }
  Result operator()(Arguments... arguments) const {
    return address ? reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...) : missing;
  }
};

// Two levels, because cuda.h renames functions to their `_v2` symbols with macros.
#define GPUPROF_ENTRY(finder, name, missing)                                    \
  ([] {                                                                         \
    static const gpuprof::Entry<decltype(&name)> entry{finder(#name), missing}; \
    return entry;                                                               \
  }())
#define ANY_TIME_CUPTI(name) GPUPROF_ENTRY(gpuprof::cupti_symbol, name, CUPTI_ERROR_API_NOT_IMPLEMENTED)
#define CUPTI(name) \
  (gpuprof::may_call_cupti ? ANY_TIME_CUPTI(name) : gpuprof::Entry<decltype(&name)>{{}, CUPTI_ERROR_NOT_INITIALIZED})
#define DRIVER(name) GPUPROF_ENTRY(gpuprof::driver_symbol, name, CUDA_ERROR_NOT_SUPPORTED)

// Above the highest id of a driver or runtime call in any release so far.
inline constexpr CUpti_CallbackId kCallIdLimit = 2048;

// A driver or runtime call. Features choose them by name, so that those of newer releases are found too.
struct ApiCall {
  CUpti_CallbackDomain domain;
  CUpti_CallbackId id;
  const char* name;

  bool is_driver() const { return domain == CUPTI_CB_DOMAIN_DRIVER_API; }
  bool has_any(std::initializer_list<const char*> parts_of_name) const;
};

// Null for a call that this CUPTI does not know.
const char* call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);
// All that this CUPTI knows. An older driver lacks some of them.
std::vector<ApiCall> api_calls();

// "CUPTI_ERROR_NOT_INITIALIZED (15)"
std::string describe(CUptiResult result);
// Throws Failure, naming the step, the library and the remedy.
void check(CUptiResult result, const std::string& step);

}  // namespace gpuprof
