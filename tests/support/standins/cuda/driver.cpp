// A stand-in for libcuda and NVML: two H100s that run nothing, and take a set time over it.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "standin.h"

struct CUctx_st {
  int device;
  bool active = false;
  uint64_t busy_until = 0;
  std::atomic<int> launching{0};
};

namespace {

constexpr int kDevices = 2;
constexpr char kName[] = "NVIDIA H100 80GB HBM3";
constexpr size_t kMemory = 85'017'886'720;

std::atomic<Tracer*> tracer;
std::atomic<bool> initialized;
std::atomic<uint32_t> last_correlation;
thread_local uint32_t reserved_correlation;
thread_local uint32_t finished_correlation;
std::mutex mutex;
CUctx_st contexts[kDevices] = {{0}, {1}};
thread_local CUcontext stack[8];
thread_local int depth;

// A kernel named "waiter" keeps waits and copies from returning, until a fill or one named "setter".
std::atomic<bool> has_waiter;

void await_waiter() {
  while (has_waiter) usleep(100);
}

void take_time_to_launch() {
  static const long slow_ms = setting("STANDIN_SLOW_LAUNCH_MS", 0);
  ++stack[depth]->launching;
  if (slow_ms) usleep(1000 * slow_ms);
  --stack[depth]->launching;
}

// CUPTI 13.0 keeps a pointer from a traced copy within the GPU, until the thread's next traced kernel.
thread_local bool has_stale_pointer;
auto& uploaded_graphs = *new std::set<CUgraphExec>;  // never destroyed: threads launch during the exit

// The graph's call that is being announced. A call inside that callback takes its id, and its place as a record.
thread_local struct Call* announced;

// One API call, from entry to exit.
struct Call {
  CUpti_CallbackDomain domain = CUPTI_CB_DOMAIN_DRIVER_API;
  CUpti_CallbackId id;
  const void* parameters = nullptr;
  const char* symbol = nullptr;
  uint32_t correlation;
  uint64_t start = now(), scratch = 0;
  CUresult result = CUDA_SUCCESS;
  bool has_record = true;

  Call(CUpti_CallbackId id, const void* parameters = nullptr, const char* symbol = nullptr)
      : id(id), parameters(parameters), symbol(symbol), correlation(std::exchange(reserved_correlation, 0)) {
    if (announced) correlation = announced->correlation, announced->has_record = false;
    if (!correlation) correlation = ++last_correlation;
    const bool is_graphs = id == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch || id == CUPTI_DRIVER_TRACE_CBID_cuGraphUpload;
    Call* const outer = std::exchange(announced, is_graphs ? this : announced);
    tell(CUPTI_API_ENTER);
    announced = outer;
  }
  Call(CUpti_CallbackDomain domain, CUpti_CallbackId id, uint32_t correlation)
      : domain(domain), id(id), correlation(correlation) {
    tell(CUPTI_API_ENTER);
  }
  ~Call() {
    tell(CUPTI_API_EXIT);
    if (tracer && has_record) tracer.load()->call(domain, id, correlation, start);
    finished_correlation = correlation;
  }
  void tell(CUpti_ApiCallbackSite site) {
    const CUpti_CallbackData data{site, "", parameters, &result, symbol, stack[depth], 1, &scratch, correlation};
    if (tracer) tracer.load()->callback(domain, id, &data);
  }
};

template <class Record>
void run(Record& record, CUpti_ActivityKind kind, uint32_t correlation, uint64_t duration) {
  CUctx_st& context = *stack[depth];
  uint64_t done;
  {
    std::lock_guard lock(mutex);
    record.start = std::max(now(), context.busy_until);
    done = context.busy_until = record.end = record.start + duration;
  }
  record.kind = kind;
  record.deviceId = context.device;
  record.contextId = context.device + 1;
  record.correlationId = correlation;
  if (!record.streamId) record.streamId = 7;
  if constexpr (std::is_same_v<Record, CUpti_ActivityKernel9>) {
    if (!std::strcmp(record.name, "untimed")) record.start = record.end = 0;
    if (!std::strcmp(record.name, "reversed")) record.end = record.start - 1;
    if (!std::strcmp(record.name, "from_another_clock")) record.start = 1000, record.end = 2000;
  }
  if (tracer) tracer.load()->work(&record, sizeof record, done);
}

CUpti_ActivityKernel9 kernel(const char* name) {
  CUpti_ActivityKernel9 record{};
  record.name = name;
  record.gridX = record.gridY = record.gridZ = record.blockX = record.blockY = record.blockZ = 1;
  record.registersPerThread = 32;
  record.staticSharedMemory = 1024;
  record.localMemoryPerThread = 16;
  record.cacheConfig.config = {CU_FUNC_CACHE_PREFER_L1, CU_FUNC_CACHE_PREFER_SHARED};
  return record;
}

}  // namespace

EXPORT void standin_attach(Tracer* attached) { tracer = attached; }
EXPORT Tracer* standin_tracer() { return tracer; }
EXPORT uint32_t standin_next_correlation() { return ++last_correlation; }

EXPORT uint32_t standin_finished_correlation() { return finished_correlation; }
// For this thread's next call, whatever other threads call in between.
EXPORT uint32_t standin_reserve_correlation() { return reserved_correlation = ++last_correlation; }

EXPORT CUresult cuInit(unsigned) {
  const char* injected = std::getenv("CUDA_INJECTION64_PATH");
  if (!initialized && injected) {
    void* initialize = dlsym(dlopen(injected, RTLD_NOW), "InitializeInjection");
    if (!initialize || reinterpret_cast<int (*)()>(initialize)() != 1) return CUDA_ERROR_UNKNOWN;
  }
  initialized = true;
  return CUDA_SUCCESS;
}

#define NEEDS_INIT \
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED
#define NEEDS_CONTEXT \
  if (!stack[depth]) return CUDA_ERROR_INVALID_CONTEXT

EXPORT CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_CUDA", 13000), CUDA_SUCCESS; }
EXPORT CUresult cuGetErrorName(CUresult, const char** name) {
  return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", CUDA_SUCCESS;
}
EXPORT CUresult cuDeviceGetCount(int* count) {
  NEEDS_INIT;
  return *count = kDevices, CUDA_SUCCESS;
}
EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  NEEDS_INIT;
  return *device = ordinal, CUDA_SUCCESS;
}
EXPORT CUresult cuDeviceGetName(char* name, int, CUdevice) { return std::strcpy(name, kName), CUDA_SUCCESS; }
EXPORT CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = kMemory, CUDA_SUCCESS; }
EXPORT CUresult cuDeviceGetUuid(CUuuid* id, CUdevice device) { return std::memset(id, device + 1, 16), CUDA_SUCCESS; }

EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  Call call(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetAttribute);
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
           : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT   ? 132
                                                                 : 0;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  NEEDS_INIT;
  *context = &contexts[device];
  const CUpti_ResourceData data{*context, {}, nullptr};
  if (!std::exchange(contexts[device].active, true) && tracer) {
    tracer.load()->callback(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &data);
  }
  return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) {
  return *active = contexts[device].active, CUDA_SUCCESS;
}
EXPORT CUresult cuCtxGetCurrent(CUcontext* context) {
  NEEDS_INIT;
  return *context = stack[depth], CUDA_SUCCESS;
}
EXPORT CUresult cuCtxSetCurrent(CUcontext context) { return stack[depth] = context, CUDA_SUCCESS; }
EXPORT CUresult cuCtxPushCurrent(CUcontext context) { return stack[++depth] = context, CUDA_SUCCESS; }
EXPORT CUresult cuCtxPopCurrent(CUcontext* context) { return *context = stack[depth--], CUDA_SUCCESS; }

EXPORT CUresult cuCtxSynchronize() {
  NEEDS_CONTEXT;
  Call call(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize);
  std::unique_lock lock(mutex);
  const uint64_t done = stack[depth]->busy_until;
  lock.unlock();
  while (now() <= done) usleep(50);
  await_waiter();
  return call.result = std::getenv("STANDIN_GPU_FAULT") ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

EXPORT CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return *module = reinterpret_cast<CUmodule>(1), CUDA_SUCCESS;
}
EXPORT CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*,
                                  void**, unsigned) {
  return *library = reinterpret_cast<CUlibrary>(1), CUDA_SUCCESS;
}
EXPORT CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char* name) {
  return cuModuleGetFunction(reinterpret_cast<CUfunction*>(kernel), nullptr, name);
}
EXPORT CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  dawdle("STANDIN_SLOW_LOAD_MS");
  return *function = reinterpret_cast<CUfunction>(kernel), CUDA_SUCCESS;
}
EXPORT CUresult cuStreamSynchronize(CUstream stream) {
  const cuStreamSynchronize_params parameters{stream};
  return Call(CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, &parameters).result;
}
EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  const cuStreamWaitEvent_params parameters{stream, event, flags};
  return Call(CUPTI_DRIVER_TRACE_CBID_cuStreamWaitEvent, &parameters).result;
}
EXPORT CUresult standin_record_event(CUevent event, CUstream stream) {
  const cuEventRecord_params parameters{event, stream};
  Call outer(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020,
             standin_reserve_correlation());
  return Call(CUPTI_DRIVER_TRACE_CBID_cuEventRecord, &parameters).result;
}

// A function is its name.
EXPORT CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  static auto* names = new std::set<std::string>;
  std::lock_guard lock(mutex);
  *function = reinterpret_cast<CUfunction>(const_cast<char*>(names->insert(name).first->c_str()));
  return CUDA_SUCCESS;
}

EXPORT bool standin_is_launching(CUcontext context) { return context->launching; }

// A kernel takes as many nanoseconds as it has blocks.
EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                               unsigned bz, unsigned shared, CUstream stream, void** arguments, void** extra) {
  NEEDS_CONTEXT;
  auto record = kernel(reinterpret_cast<const char*>(function));
  const cuLaunchKernel_params parameters{function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra};
  Call call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &parameters, record.name);
  take_time_to_launch();
  if (!std::strcmp(record.name, "recaptured")) return CUDA_SUCCESS;  // it updates a node, and does not run
  if (!std::strcmp(record.name, "interrupted")) std::raise(SIGUSR1);
  if (!std::strcmp(record.name, "waiter") || !std::strcmp(record.name, "setter")) has_waiter = *record.name == 'w';
  record.gridX = gx, record.gridY = gy, record.gridZ = gz, record.blockX = bx, record.blockY = by, record.blockZ = bz;
  if (tracer && tracer.load()->wants_kernels()) has_stale_pointer = false;
  record.dynamicSharedMemory = shared;
  record.streamId = reinterpret_cast<uintptr_t>(stream);
  run(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, call.correlation, uint64_t(gx) * gy * gz);
  return CUDA_SUCCESS;
}

// As the runtime launches: its own call around the driver's, under one correlation id, here in a cluster.
EXPORT void standin_runtime_launch(const char* name) {
  auto record = kernel(name);
  record.clusterX = 2, record.clusterY = record.clusterZ = 1;
  Call outer(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060, ++last_correlation);
  Call inner(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, outer.correlation);
  run(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, outer.correlation, 1);
}

// The runtime loads a kernel's library in its first launch.
EXPORT void standin_first_launch(const char* name) {
  auto record = kernel(name);
  Call outer(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, ++last_correlation);
  Call{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLibraryLoadData, outer.correlation};
  Call inner(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, outer.correlation);
  run(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, outer.correlation, 1);
}

static bool has_untraced_graph = false;

EXPORT void standin_instantiate_graph() { has_untraced_graph |= !(tracer && tracer.load()->wants_whole_graphs()); }

static void upload(CUgraphExec graph) {
  std::unique_lock lock(mutex);
  const bool is_first = uploaded_graphs.insert(graph).second;
  lock.unlock();
  if (is_first && has_stale_pointer && tracer.load()->wants_kernels()) std::abort();  // as the real GPU faults
}

EXPORT CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) {
  const cuGraphUpload_params parameters{graph, stream};
  Call call(CUPTI_DRIVER_TRACE_CBID_cuGraphUpload, &parameters);
  return upload(graph), CUDA_SUCCESS;
}

static void launch_graph(cuGraphLaunch_params parameters, int nodes, bool with_stale_id) {
  const uint32_t stale = finished_correlation;
  Call call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &parameters);
  if (std::getenv("STANDIN_BAD_GRAPH")) return void(call.result = CUDA_ERROR_INVALID_VALUE);
  upload(parameters.hGraph);
  if (tracer && tracer.load()->wants_whole_graphs()) {
    if (has_untraced_graph) std::abort();  // as the real CUPTI crashes
    CUpti_ActivityGraphTrace record{};
    record.graphId = 5;
    return run(record, CUPTI_ACTIVITY_KIND_GRAPH_TRACE, with_stale_id ? stale : call.correlation, nodes);
  }
  for (int node = 0; node < nodes; ++node) {
    auto record = kernel("graph_node");
    record.graphId = 5;
    record.graphNodeId = (5ull << 32) + node;
    run(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, with_stale_id ? stale : call.correlation, 1);
  }
}

EXPORT void standin_graph_launch(int nodes, bool with_stale_id) { launch_graph({}, nodes, with_stale_id); }
EXPORT CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return launch_graph({graph, stream}, 1, false), CUDA_SUCCESS;
}

EXPORT CUresult cuGraphExecDestroy(CUgraphExec graph) {
  Call call(CUPTI_DRIVER_TRACE_CBID_cuGraphExecDestroy, &graph);
  std::lock_guard lock(mutex);
  return uploaded_graphs.erase(graph), CUDA_SUCCESS;
}

EXPORT void standin_copy_within_gpu() {
  Call call(CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoDAsync_v2);
  has_stale_pointer |= tracer && tracer.load()->wants_kernels();
  CUpti_ActivityMemcpy6 record{};
  record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  run(record, CUPTI_ACTIVITY_KIND_MEMCPY, call.correlation, 700);
}

EXPORT void standin_strange_record() {
  const CUpti_ActivityKind kind[2] = {CUPTI_ACTIVITY_KIND_OPENMP};
  if (tracer) tracer.load()->work(kind, sizeof kind, 0);
}

EXPORT CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  static std::atomic<CUdeviceptr> next{0x7000'0000'0000};
  const cuMemAlloc_v2_params parameters{address, bytes};
  Call call(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, &parameters);
  if (bytes > kMemory) return call.result = CUDA_ERROR_OUT_OF_MEMORY;
  CUpti_ActivityMemory3 record{};
  record.kind = CUPTI_ACTIVITY_KIND_MEMORY2;
  record.memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
  record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  record.correlationId = call.correlation;
  record.address = *address = next.fetch_add(bytes), record.bytes = bytes, record.timestamp = now();
  if (tracer) tracer.load()->work(&record, sizeof record, 0);
  return CUDA_SUCCESS;
}

EXPORT CUresult cuMemFree(CUdeviceptr) { return CUDA_SUCCESS; }

EXPORT CUresult cuMemsetD32(CUdeviceptr, unsigned, size_t count) {
  Call call(CUPTI_DRIVER_TRACE_CBID_cuMemsetD32_v2);
  take_time_to_launch();  // a fill is a kernel of the driver's own
  has_waiter = false;
  CUpti_ActivityMemset4 record{};
  record.bytes = 4 * count;
  record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  return run(record, CUPTI_ACTIVITY_KIND_MEMSET, call.correlation, 500), CUDA_SUCCESS;
}

EXPORT CUresult cuMemcpyDtoH(void*, CUdeviceptr, size_t bytes) {
  Call call(CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2);
  await_waiter();
  CUpti_ActivityMemcpy6 record{};
  record.copyCount = setting("STANDIN_COPY_BATCH", 1);
  record.bytes = bytes;
  record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  return run(record, CUPTI_ACTIVITY_KIND_MEMCPY, call.correlation, 700), CUDA_SUCCESS;
}

// NVRTC asks for this, and does without.
EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

// How cuda-python finds everything else.
EXPORT CUresult cuGetProcAddress(const char* name, void** address, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *address = dlsym(self, name);
  if (!*address) *address = dlsym(self, (std::string(name) + "_v2").c_str());
  return CUDA_SUCCESS;
}

EXPORT int nvmlInit_v2() { return 0; }
EXPORT int nvmlShutdown() { return 0; }
EXPORT int nvmlDeviceGetCount_v2(unsigned* count) { return *count = kDevices, 0; }
EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** handle) { return *handle = &contexts[index], 0; }
EXPORT int nvmlDeviceGetName(void*, char* name, unsigned) { return std::strcpy(name, kName), 0; }
EXPORT int nvmlDeviceGetCudaComputeCapability(void*, int* major, int* minor) {
  const int target = setting("STANDIN_TARGET", 90);
  return *major = target / 10, *minor = target % 10, 0;
}
EXPORT int nvmlDeviceGetMemoryInfo(void*, uint64_t* memory) { return memory[0] = kMemory, 0; }
