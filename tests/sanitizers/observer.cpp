// Drives the PMA observer from many threads, each with rings that it maps, consumes and unmaps.
// usage: observer LIBRARY SPOOL
#include <linux/ioctl.h>
#include <sys/mman.h>

#include <cstring>
#include <string>

#include "rm.h"
#include "stress.h"

extern "C" int standin_ioctl(int file, unsigned long request, void* argument);
extern "C" void* standin_mmap(int file, size_t bytes);

namespace {

using namespace gpuprof::rm;

constexpr uint64_t kRingBytes = 1 << 14;
constexpr Handle kProfiler = 2, kRing = 3;

template <class Argument>
void call(Escape escape, Argument argument) {
  REQUIRE(standin_ioctl(-1, _IOWR(kIoctlType, escape, Argument), &argument) == 0);
}

template <class Parameters>
void control(Handle client, Command command, Parameters parameters) {
  Control asked{client, kProfiler, command, 0, &parameters, sizeof parameters, 0};
  client % 2 ? call(kControl, asked) : call(kTransfer, Transfer{kControl, sizeof asked, &asked});
}

void work(int lane, int number) {
  const Handle client = 100 + lane;
  const int file = memfd_create("ring", 0);
  REQUIRE(ftruncate(file, kRingBytes) == 0);
  call(kAllocate, Free{});
  // On the heap, a copy that runs past the ring is seen.
  char* ring = number % 2 ? new char[kRingBytes] : nullptr;
  if (ring) {
    call(kAllocateMemory, AllocateMemory{client, 1, kRing, kDescribedMemoryClass, 0, uint64_t(ring), kRingBytes - 1});
  } else {
    call(kMapMemory, MapMemory{client, 1, kRing, 0, kRingBytes, 7, 0, 0, file});
    ring = static_cast<char*>(standin_mmap(file, kRingBytes));
  }
  std::memset(ring, lane, kRingBytes);
  control(client, kAllocateStream, AllocateStream{kRing, 0, kRingBytes});
  control(client, kReserveSampler, char{});
  for (const uint64_t bytes : {uint64_t(0), uint64_t(9000), uint64_t(9000), kRingBytes, kRingBytes + 1})
    control(client, kUpdateGetPut, UpdateGetPut{bytes});
  number % 2 ? call(kFree, Free{client, 1, kRing}) : call(kUnmapMemory, UnmapMemory{client, 1, kRing, 7});
  number % 2 ? delete[] ring : void(munmap(ring, kRingBytes));
  control(client, kUpdateGetPut, UpdateGetPut{32});
  control(client, kFreeStream, FreeStream{});
  call(kFree, Free{client, client, client});
  close(file);
  usleep(500);
}

}  // namespace

int main(int, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_NOW);
  REQUIRE(library);
  const auto start = function_of<const char*(const char*, uint64_t)>(library, "gpuprof_pma_start");
  const auto stop = function_of<void()>(library, "gpuprof_pma_stop");
  {
    const Crowd crowd(4, work);
    crowd.await_rounds(20);
    for (int capture = 0; capture < 12; ++capture) {
      REQUIRE(!start(arguments[2], 1 << 19));
      crowd.await_rounds(20);
      if (capture % 3) stop();
    }
  }
  REQUIRE(!start(arguments[2], 1 << 19));
  in_forked_child([&] { work(0, 0), stop(); });
  static const Crowd* const unfinished = new Crowd(4, work);
  unfinished->await_rounds(20);
}
