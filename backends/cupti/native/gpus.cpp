#include "gpus.h"

#include <cstdio>

#include "gpu_fault.h"
#include "system.h"

namespace gpuprof {
namespace {

thread_local int own_call_depth = 0;

// From a library, which serves every context and is never unloaded: records point at the kernel's name.
CUkernel compile_empty_kernel() {
  const std::string code =
      std::string(".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry ") + kEmptyKernel + "() { ret; }\n";
  CUlibrary library;
  CUkernel kernel = nullptr;
  if (DRIVER(cuLibraryLoadData)(&library, code.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0) == CUDA_SUCCESS)
    DRIVER(cuLibraryGetKernel)(&kernel, library, kEmptyKernel);
  return kernel;
}

std::string error_name(CUresult result) {
  const char* name = nullptr;
  DRIVER(cuGetErrorName)(result, &name);
  return name ? name : "error " + std::to_string(result);
}

int device_count() {
  int count = 0;
  return DRIVER(cuDeviceGetCount)(&count) == CUDA_SUCCESS ? count : 0;
}

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  DRIVER(cuDeviceGetAttribute)(&value, which, device);
  return value;
}

std::string uuid(CUdevice device) {
  CUuuid id{};
  if (DRIVER(cuDeviceGetUuid)(&id, device) != CUDA_SUCCESS) return "";
  std::string text = "GPU";
  for (int at = 0; at < 16; ++at) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(id.bytes[at]));
    text.append(at == 0 || at == 4 || at == 6 || at == 8 || at == 10 ? "-" : "").append(digits);
  }
  return text;
}

}  // namespace

CUfunction load_empty_kernel() {
  static const CUkernel kernel = compile_empty_kernel();
  CUfunction loaded;
  if (kernel) DRIVER(cuKernelGetFunction)(&loaded, kernel);
  return reinterpret_cast<CUfunction>(kernel);  // which, unlike `loaded`, also runs on another context's stream
}

void launch_empty_kernel(CUstream stream) {
  if (const CUfunction kernel = load_empty_kernel())
    DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

OwnCalls::OwnCalls(Spool& spool) : spool_(spool), since_ns_(now_ns()) { ++own_call_depth; }

OwnCalls::~OwnCalls() {
  if (--own_call_depth > 0) return;
  never_throw([this] {
    spool_.log(event("own_calls").number("thread", thread_id()).number("from", since_ns_).number("to", now_ns()));
  });
}

bool OwnCalls::in_progress() { return own_call_depth > 0; }

void Gpus::adopt_existing_contexts() {
  OwnCalls own(spool_);
  CUcontext context = nullptr;
  if (DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS && context) on_context_created(context);
  for (int ordinal = 0, count = device_count(); ordinal < count; ++ordinal) {
    CUdevice device;
    unsigned flags;
    int is_active = 0;
    if (DRIVER(cuDeviceGet)(&device, ordinal) != CUDA_SUCCESS) continue;
    DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &is_active);
    if (is_active && DRIVER(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS) {
      on_context_created(context);
      DRIVER(cuDevicePrimaryCtxRelease)(device);
    }
  }
}

void Gpus::on_context_created(CUcontext context) {
  std::lock_guard lock(mutex_);
  contexts_.insert(context);
  on_cuda_started();
}

void Gpus::on_context_destroyed(CUcontext context) {
  std::lock_guard lock(mutex_);
  contexts_.erase(context);
}

void Gpus::for_each_context(const std::function<void(CUcontext)>& action) {
  std::unique_lock lock(mutex_);
  // A copy, since the driver may hold its own lock while it tells us of a context.
  const std::set<CUcontext> contexts = contexts_;
  lock.unlock();
  if (contexts.empty()) return;
  OwnCalls own(spool_);
  for (CUcontext context : contexts) {
    if (DRIVER(cuCtxPushCurrent)(context) != CUDA_SUCCESS) continue;
    never_throw([&] { action(context); });
    DRIVER(cuCtxPopCurrent)(&context);
  }
}

void Gpus::synchronize() {
  for_each_context([this](CUcontext) {
    const CUresult result = DRIVER(cuCtxSynchronize)();
    gpu_fault::notice(result);
    if (result == CUDA_SUCCESS || gpu_fault::seen) return;
    spool_.loss("cut_short",
                "Waiting for the GPU failed with " + error_name(result) + ", so its last work may be missing.");
  });
  report_fault();
}

void Gpus::ask_for_fault() {
  size_t unused;
  for_each_context([&](CUcontext) { gpu_fault::notice(DRIVER(cuCtxGetLimit)(&unused, CU_LIMIT_STACK_SIZE)); });
}

void Gpus::report_fault() {
  const auto result = CUresult(gpu_fault::seen.exchange(0));
  if (!result || has_faulted_.exchange(true)) return;
  spool_.loss("cut_short", "The GPU's work was cut short by a fault (" + error_name(result) +
                               "). The kernel that faulted has no times, nor may those just before and after it.");
}

void Gpus::warm_up() {
  for_each_context([](CUcontext) {
    launch_empty_kernel(nullptr);
    DRIVER(cuCtxSynchronize)();
  });
}

void Gpus::describe() {
  if (!cuda_started_ || described_.exchange(true)) return;
  OwnCalls own(spool_);
  for (int ordinal = 0, count = device_count(); ordinal < count; ++ordinal) {
    CUdevice device;
    char name[256] = {};
    size_t memory_bytes = 0;
    if (DRIVER(cuDeviceGet)(&device, ordinal) != CUDA_SUCCESS) continue;
    DRIVER(cuDeviceGetName)(name, sizeof name - 1, device);
    DRIVER(cuDeviceTotalMem)(&memory_bytes, device);
    const int capability = 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    spool_.log(event("device")
                   .number("device", ordinal)
                   .text("name", name)
                   .text("uuid", uuid(device))
                   .text("target", "sm_" + std::to_string(capability))
                   .number("compute_units", attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT))
                   .number("clock_mhz", attribute(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000)
                   .number("memory_bytes", memory_bytes));
  }
}

}  // namespace gpuprof
