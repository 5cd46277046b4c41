// The program's NVTX ranges and marks. They can come before a capture, between two, and after the last.
#include "nvtx.h"

#include <dirent.h>
#include <pthread.h>

#include <cstdlib>
#include <unordered_set>

#include "session.h"
#include "system.h"

namespace gpuprof::nvtx {
namespace {

#define EVENT_FIELDS(F) \
  F(uint64_t, time)     \
  F(uint64_t, id)       \
  F(uint64_t, payload)  \
  F(uint32_t, name) F(uint32_t, group) F(uint32_t, thread) F(uint8_t, kind) F(uint8_t, payload_kind)
GPUPROF_ROW(EventRow, EVENT_FIELDS);

enum Kind : uint8_t { kBegin, kEnd, kMark };
constexpr size_t kMaxEarlyEvents = 1 << 16;

struct Event {
  Kind kind;
  uint64_t id;
  Annotation annotation;
  uint32_t thread = 0;
  uint64_t time = 0;
};

class Recording;

struct State {
  std::mutex mutex;
  Recording* recording = nullptr;
  uint64_t last_id = 0;
  std::map<std::pair<uint32_t, const char*>, std::vector<uint64_t>> stacks;
  std::map<std::pair<const char*, uint32_t>, const char*> categories;
  std::unordered_set<std::string> texts;
  // Under `gpuprof run`, the capture begins when the program starts CUDA.
  bool expects_capture = std::getenv("GPUPROF_CUPTI_PLAN") != nullptr;
  std::vector<Event> early;
  int64_t early_dropped = 0;
};

thread_local uint32_t own_thread = 0;

// Never destroyed, and replaced in a forked child, where another thread may have held the lock.
State*& state() {
  static State* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      const uint64_t last_id = state()->last_id;
      (state() = new State)->last_id = last_id;
      own_thread = 0;
    });
    return new State;
  }();
  return current;
}

uint32_t this_thread() { return own_thread ? own_thread : own_thread = thread_id(); }

class Recording : public Feature {
 public:
  explicit Recording(Session& session) : session_(session), events_(session.spool.rows<EventRow>("cupti.nvtx")) {}

  bool needs_cupti_at_once() const override { return false; }

  void start() override {
    State& shared = *state();
    std::lock_guard lock(shared.mutex);
    for (const Event& event : shared.early) add(shared, event);
    if (const int64_t count = shared.early_dropped) {
      const std::string amount = std::to_string(count);
      session_.spool.loss("dropped", amount + " NVTX events from before the program started CUDA were not kept.",
                          count);
    }
    shared.early = {};
    shared.early_dropped = 0;
    shared.expects_capture = false;
    shared.recording = this;
  }

  // PyTorch's backward pass runs on threads of its own, which only their names tell apart.
  void drain(bool) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> tasks(has_ranges_ ? opendir("/proc/self/task") : nullptr, closedir);
    while (const dirent* task = tasks ? readdir(tasks.get()) : nullptr) {
      // Each is read twice, since a thread names itself just after it starts.
      const long thread = std::atol(task->d_name);
      if (!thread || times_named_[thread] >= 2) continue;
      ++times_named_[thread];
      const std::string name = read_file(std::string("/proc/self/task/") + task->d_name + "/comm");
      if (!name.empty())
        session_.spool.log(event("thread").number("thread", thread).text("name", name.substr(0, name.size() - 1)));
    }
  }

  void stop() override {
    std::lock_guard lock(state()->mutex);
    state()->recording = nullptr;
  }

  void add(const State& shared, const Event& event) {
    const Annotation& given = event.annotation;
    if (event.kind == kEnd) {
      if (written_.erase(event.id)) events_.append(EventRow{event.time, event.id, 0, 0, 0, event.thread, kEnd, 0});
      if (followed_.erase(event.id)) session_.window.on_range(false, event.time);
      return;
    }
    if (event.kind == kBegin && session_.window.follows(given.name)) {
      followed_.insert(event.id);
      session_.window.on_range(true, event.time);
    }
    if (!session_.window.is_tracing()) return;
    if (event.kind == kBegin) written_.insert(event.id), has_ranges_ = true;
    const auto named = shared.categories.find({given.domain, given.category});
    const char* group = given.domain || named == shared.categories.end() ? given.domain : named->second;
    events_.append(EventRow{event.time, event.id, given.payload, session_.names.id(given.name.c_str()),
                            session_.names.id(group), event.thread, event.kind, given.payload_kind});
  }

 private:
  Session& session_;
  Stream& events_;
  std::unordered_set<uint64_t> written_, followed_;  // of the ranges that are open
  std::atomic<bool> has_ranges_{false};
  std::map<long, int> times_named_;
};

void record(State& shared, Event event) {
  event.thread = this_thread();
  event.time = now_ns();
  if (shared.recording) return shared.recording->add(shared, event);
  if (!shared.expects_capture) return;
  if (shared.early.size() < kMaxEarlyEvents) return shared.early.push_back(std::move(event));
  ++shared.early_dropped;
}

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.plan.number("nvtx", 0) ? std::make_unique<Recording>(session) : nullptr;
});

}  // namespace

void mark(Annotation annotation) {
  std::lock_guard lock(state()->mutex);
  record(*state(), {kMark, 0, std::move(annotation)});
}

uint64_t start(Annotation annotation) {
  std::lock_guard lock(state()->mutex);
  record(*state(), {kBegin, ++state()->last_id, std::move(annotation)});
  return state()->last_id;
}

void end(uint64_t id) {
  std::lock_guard lock(state()->mutex);
  record(*state(), {kEnd, id, {}});
}

int push(Annotation annotation) {
  State& shared = *state();
  std::lock_guard lock(shared.mutex);
  auto& stack = shared.stacks[{this_thread(), annotation.domain}];
  stack.push_back(++shared.last_id);
  record(shared, {kBegin, stack.back(), std::move(annotation)});
  return stack.size() - 1;
}

int pop(const char* domain) {
  State& shared = *state();
  std::lock_guard lock(shared.mutex);
  const auto stack = shared.stacks.find({this_thread(), domain});
  if (stack == shared.stacks.end()) return -1;
  record(shared, {kEnd, stack->second.back(), {}});
  stack->second.pop_back();
  const int depth = stack->second.size();
  if (!depth) shared.stacks.erase(stack);
  return depth;
}

void name_category(const char* domain, uint32_t category, std::string name) {
  const char* kept = intern(std::move(name));
  std::lock_guard lock(state()->mutex);
  state()->categories[{domain, category}] = kept;
}

const char* intern(std::string text) {
  std::lock_guard lock(state()->mutex);
  return state()->texts.insert(std::move(text)).first->c_str();
}

}  // namespace gpuprof::nvtx
