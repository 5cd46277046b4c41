// The collector as NVTX's tool. Going through CUPTI instead would lose what comes before cuInit, and would have
// to name a copy of libcupti before the program has picked its own. The numbers here are NVTX's stable interface.
#include <codecvt>
#include <cstddef>
#include <cstring>
#include <locale>

#include "nvtx.h"
#include "system.h"

namespace gpuprof::nvtx {
namespace {

struct Attributes {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  union {
    uint64_t u64;
    uint32_t u32;
    int32_t i32;
    float f32;
  } payload;
  int32_t message_type;
  const void* message;
};

using Function = void (*)();
struct Callbacks {
  size_t size;
  int (*module_table)(int module, Function*** slots, unsigned* last_id);
};

struct Extension {
  uint16_t version, size, module, compatibility;
  size_t segment_count;
  struct Segment {
    size_t id, slot_count;
    Function* slots;
  }* segments;
};

constexpr uint16_t kPayloadExtension = 2;
enum PayloadSlot { kPushPayload = 3, kPopPayload = 4, kEndPayload = 6 };
constexpr uint32_t kCallbacksTable = 1;
constexpr int kCoreModule = 1, kDomainsModule = 5;
constexpr int32_t kWideMessage = 2;
enum PayloadType { kU64 = 1, kI64, kDouble, kU32, kI32, kFloat };

// The handles of domains and of registered strings are their texts.
using Domain = const char*;

std::string text(const char* narrow) { return narrow ? narrow : ""; }

std::string text(const wchar_t* wide) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return wide ? std::wstring_convert<std::codecvt_utf8<wchar_t>>("?").to_bytes(wide) : "";
#pragma GCC diagnostic pop
}

template <class Letter>
Annotation read(Domain domain, const Letter* name) {
  return {text(name), domain};
}

Annotation read(Domain domain, const Attributes* given) {
  Annotation found{"", domain};
  if (!given || given->size < sizeof(Attributes)) return found;
  if (given->message_type) {
    found.name = given->message_type == kWideMessage ? text(static_cast<const wchar_t*>(given->message))
                                                     : text(static_cast<const char*>(given->message));
  }
  found.category = given->category;
  const auto set = [&](Annotation::Payload kind, auto value) {
    found.payload_kind = kind;
    std::memcpy(&found.payload, &value, sizeof found.payload);
  };
  if (given->payload_type == kU64) set(Annotation::kUnsigned, given->payload.u64);
  if (given->payload_type == kI64) set(Annotation::kSigned, given->payload.u64);
  if (given->payload_type == kDouble) set(Annotation::kReal, given->payload.u64);
  if (given->payload_type == kU32) set(Annotation::kUnsigned, uint64_t{given->payload.u32});
  if (given->payload_type == kI32) set(Annotation::kSigned, int64_t{given->payload.i32});
  if (given->payload_type == kFloat) set(Annotation::kReal, double{given->payload.f32});
  return found;
}

// The callers are C, so nothing may be thrown at them.
template <class Body>
auto guarded(Body body) noexcept {
  if constexpr (std::is_void_v<decltype(body())>) {
    never_throw(body);
  } else {
    decltype(body()) result{};
    never_throw([&] { result = body(); });
    return result;
  }
}

template <auto action, class Given>
auto in_domain(Domain domain, const Given* given) {
  return guarded([&] { return action(read(domain, given)); });
}

template <class Letter>
void name_category_in(Domain domain, uint32_t category, const Letter* name) {
  guarded([&] { name_category(domain, category, text(name)); });
}

template <class Letter>
const char* register_in(Domain, const Letter* name) {
  return guarded([&] { return intern(text(name)); });
}

void end_in(Domain, uint64_t id) {
  guarded([&] { end(id); });
}

int pop_in(Domain domain) {
  return guarded([&] { return pop(domain); });
}

// The same function with the default domain as its first argument.
template <auto function>
struct Plain;
template <class Result, class... Arguments, Result (*function)(Domain, Arguments...)>
struct Plain<function> {
  static Result call(Arguments... arguments) { return function(nullptr, arguments...); }
};

template <auto function>
const Function kScoped = reinterpret_cast<Function>(function);
template <auto function>
const Function kPlain = reinterpret_cast<Function>(&Plain<function>::call);

// Functions are listed by their ids, from 1. NVTX makes those that are left out do nothing.
bool install(const Callbacks& callbacks, int module, std::initializer_list<Function> functions) {
  Function** slots = nullptr;
  unsigned last_id = 0, id = 0;
  if (!callbacks.module_table(module, &slots, &last_id)) return false;
  for (const Function function : functions) {
    if (++id <= last_id && function && slots[id]) *slots[id] = function;
  }
  return true;
}

bool attach(const Callbacks& callbacks) {
  install(callbacks, kDomainsModule,
          {kScoped<&in_domain<mark, Attributes>>, kScoped<&in_domain<start, Attributes>>, kScoped<&end_in>,
           kScoped<&in_domain<push, Attributes>>, kScoped<&pop_in>, nullptr, nullptr, kScoped<&name_category_in<char>>,
           kScoped<&name_category_in<wchar_t>>, kScoped<&register_in<char>>, kScoped<&register_in<wchar_t>>,
           kPlain<&register_in<char>>, kPlain<&register_in<wchar_t>>});
  return install(
      callbacks, kCoreModule,
      {kPlain<&in_domain<mark, Attributes>>, kPlain<&in_domain<mark, char>>, kPlain<&in_domain<mark, wchar_t>>,
       kPlain<&in_domain<start, Attributes>>, kPlain<&in_domain<start, char>>, kPlain<&in_domain<start, wchar_t>>,
       kPlain<&end_in>, kPlain<&in_domain<push, Attributes>>, kPlain<&in_domain<push, char>>,
       kPlain<&in_domain<push, wchar_t>>, kPlain<&pop_in>, kPlain<&name_category_in<char>>,
       kPlain<&name_category_in<wchar_t>>});
}

int push_payload(Domain domain, const void*, size_t) {
  return guarded([&] { return push({"payload", domain}); });
}

int pop_payload(Domain domain, const void*, size_t) { return pop_in(domain); }

void end_payload(Domain domain, uint64_t id, const void*, size_t) { end_in(domain, id); }

// Payloads are not read. But NCCL ends plain ranges with these functions, and those would stay open for ever.
void attach(const Extension& extension) {
  if (extension.module != kPayloadExtension || !extension.segment_count) return;
  if (extension.segments->slot_count <= kEndPayload) return;
  Function* slots = extension.segments->slots;
  slots[kPushPayload] = kScoped<&push_payload>;
  slots[kPopPayload] = kScoped<&pop_payload>;
  slots[kEndPayload] = kScoped<&end_payload>;
}

}  // namespace
}  // namespace gpuprof::nvtx

// Each library that has NVTX compiled in calls this, at its own first NVTX call.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(const void* (*export_table)(uint32_t)) {
  using namespace gpuprof::nvtx;
  const auto* callbacks = static_cast<const Callbacks*>(export_table(kCallbacksTable));
  return callbacks && callbacks->size >= sizeof(Callbacks) && attach(*callbacks);
}

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtxExtension(const void* module) {
  using namespace gpuprof::nvtx;
  const auto* extension = static_cast<const Extension*>(module);
  if (extension && extension->size >= sizeof(Extension)) attach(*extension);
  return 1;
}
