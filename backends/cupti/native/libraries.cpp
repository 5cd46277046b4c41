#include "libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "system.h"

namespace gpuprof {
namespace {

constexpr uint32_t kFirstCuda12Version = 18;
constexpr char kLibraryPrefix[] = "libcupti.so";

void* cupti = nullptr;
void* driver = nullptr;
uint32_t version = 0;

// Never destroyed: exit handlers still use it.
std::string& path() {
  static auto* text = new std::string;
  return *text;
}

// 13 for ".../libcupti.so.13", and 0 where the name does not say.
int major_of(const std::string& file) {
  const size_t at = file.rfind(std::string(kLibraryPrefix) + ".");
  return at == std::string::npos ? 0 : std::atoi(file.c_str() + at + sizeof kLibraryPrefix);
}

// Any minor release works on a driver of its major one or later.
bool is_served(int major) { return !driver_version() || major <= driver_version() / 1000; }

// PyTorch for CUDA 13 also loads a CUDA 12 wheel that it finds, and uses only its own, the newer.
std::string loaded_cupti() {
  std::string found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* result) {
        std::string& newest = *static_cast<std::string*>(result);
        const char* slash = std::strrchr(library->dlpi_name, '/');
        if (!slash || std::strncmp(slash + 1, kLibraryPrefix, std::strlen(kLibraryPrefix)) != 0) return 0;
        const int major = major_of(library->dlpi_name);
        if (is_served(major) && (newest.empty() || major > major_of(newest))) newest = library->dlpi_name;
        return 0;
      },
      &found);
  return found;
}

void* must_open(const std::string& file) {
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  throw Failure(std::string("cannot load CUPTI: ") + dlerror());
}

// Of all that the plan asks for, as releases.py judges copies on disk.
bool is_capable(void* library, const Plan& plan) {
  if (!plan.all("counter").empty() && !dlsym(library, "cuptiRangeProfilerEnable")) return false;
  const auto get_version = reinterpret_cast<decltype(&cuptiGetVersion)>(dlsym(library, "cuptiGetVersion"));
  const int64_t min_version = plan.number("min_version", 0);
  uint32_t found = 0;
  return !min_version || (get_version && get_version(&found) == CUPTI_SUCCESS && found >= min_version);
}

// The program's own copy is preferred: another is a second instance, and only one of the two can be put to work.
void* open_cupti(const Plan& plan) {
  if (const std::string named = plan.text("library"); !named.empty()) return must_open(named);
  if (const std::string loaded = loaded_cupti(); !loaded.empty()) {
    void* own = must_open(loaded);
    const std::string other = plan.text("capable_library");
    return other.empty() || is_capable(own, plan) ? own : must_open(other);
  }
  for (const std::string& candidate : plan.all("candidate")) {
    if (!is_served(major_of(candidate))) continue;
    if (void* handle = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  }
  throw Failure(plan.text("no_library"));
}

std::string remedy(CUptiResult result) {
  switch (result) {
    case CUPTI_ERROR_NOT_INITIALIZED:
    case CUPTI_ERROR_NOT_COMPATIBLE:
    case CUPTI_ERROR_INVALID_DEVICE:
      return " That CUPTI does not fit this driver or GPU: check LD_LIBRARY_PATH, or name another with "
             "--cupti-library.";
    case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
      return " Run as root or with CAP_PERFMON, or load the driver with NVreg_RestrictProfilingToAdminUsers=0.";
    case CUPTI_ERROR_HARDWARE_BUSY:
      return " Another tool holds the counters. If it is DCGM, run `dcgmi profile --pause`.";
    default:
      return "";
  }
}

}  // namespace

void open_libraries(const Plan& plan) {
  if (cupti) return;
  driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!driver) throw Failure(std::string("cannot load the NVIDIA driver: ") + dlerror());
  void* handle = open_cupti(plan);
  void* get_version = dlsym(handle, "cuptiGetVersion");
  link_map* library = nullptr;
  path() = dlinfo(handle, RTLD_DI_LINKMAP, &library) == 0 ? library->l_name : "libcupti";
  if (!get_version) throw Failure(path() + " is not a CUPTI library.");
  const CUptiResult result = reinterpret_cast<decltype(&cuptiGetVersion)>(get_version)(&version);
  if (result == CUPTI_SUCCESS && version < kFirstCuda12Version) {
    throw Failure(path() + " is CUPTI version " + std::to_string(version) +
                  ", from before CUDA 12, whose records differ.");
  }
  cupti = handle;
}

const std::string& cupti_path() { return path(); }
uint32_t cupti_version() { return version; }
void* cupti_symbol(const char* name) { return dlsym(cupti, name); }
void* driver_symbol(const char* name) { return dlsym(driver, name); }

int driver_version() {
  int cuda = 0;
  DRIVER(cuDriverGetVersion)(&cuda);
  return cuda;
}

bool ApiCall::has_any(std::initializer_list<const char*> parts_of_name) const {
  return std::any_of(parts_of_name.begin(), parts_of_name.end(),
                     [this](const char* part) { return std::strstr(name, part); });
}

const char* call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const char* name = nullptr;
  return ANY_TIME_CUPTI(cuptiGetCallbackName)(domain, id, &name) == CUPTI_SUCCESS ? name : nullptr;
}

std::vector<ApiCall> api_calls() {
  std::vector<ApiCall> calls;
  for (const auto domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API}) {
    for (CUpti_CallbackId id = 1; id < kCallIdLimit; ++id) {
      if (const char* name = call_name(domain, id)) calls.push_back({domain, id, name});
    }
  }
  return calls;
}

std::string describe(CUptiResult result) {
  const char* name = nullptr;
  ANY_TIME_CUPTI(cuptiGetResultString)(result, &name);
  return std::string(name ? name : "CUPTI error") + " (" + std::to_string(result) + ")";
}

void check(CUptiResult result, const std::string& step) {
  if (result == CUPTI_SUCCESS) return;
  throw Failure("cannot " + step + ": " + describe(result) + " from " + path() + ", version " +
                std::to_string(version) + "." + remedy(result));
}

}  // namespace gpuprof
