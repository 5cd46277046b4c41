// Samples a process and its descendants, each from a thread of its own.
//
// It runs in `gpuprof run`, or in the program itself under `profile()`. Either way it reads only itself and its
// descendants, which Yama's default policy allows. `gpuprof attach` has checked that it may read a stranger.
#include <dirent.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <random>
#include <set>

#include "stack_reader.h"
#include "system.h"

namespace gpuprof {
namespace {

constexpr int64_t kMs = 1'000'000;
constexpr int64_t kPeriod = kMs, kSparsePeriod = 10 * kMs, kWorkerPeriod = 10 * kMs, kSearchPeriod = 50 * kMs;
// A thread rests this many times as long as its work took, so many or deep stacks lower the rate.
constexpr int64_t kRestFactor = 4;
// Beyond this, and a few periods, the sampler was kept from running and claims nothing for the time between.
constexpr int64_t kMaxDelay = 20 * kMs;

struct Status {
  char state = 0;
  pid_t parent = 0;
  unsigned flags = 0;
  unsigned long long started = 0;

  explicit Status(const std::string& folder) {
    const std::string line = read_file(folder + "/stat");
    if (const size_t at = line.rfind(')'); at != std::string::npos) {
      std::sscanf(&line[at], ") %c %d %*s %*s %*s %*s %u %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu", &state,
                  &parent, &flags, &started);
    }
  }
  bool is_forked() const { return flags & 0x40; }  // PF_FORKNOEXEC
};

std::string folder_of(pid_t pid) { return "/proc/" + std::to_string(pid); }

std::set<pid_t> all_pids() {
  std::set<pid_t> pids;
  if (DIR* listing = opendir("/proc")) {
    while (const dirent* entry = readdir(listing)) pids.insert(std::atoi(entry->d_name));
    closedir(listing);
  }
  pids.erase(0);
  return pids;
}

// On a busy machine a thread with a short time slice runs as soon as it wakes. Linux before 6.12 ignores this.
void ask_for_prompt_wakeups() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline, period;
  } wishes{};
  if (syscall(SYS_sched_getattr, 0, &wishes, sizeof wishes, 0) || wishes.policy != SCHED_OTHER) return;
  wishes.slice_ns = kMs / 10;
  syscall(SYS_sched_setattr, 0, &wishes, 0);
}

struct Pace {
  const int64_t period;
  std::atomic<bool> is_resting;  // nothing is read meanwhile
};

// One process, and the thread that samples it.
class Target {
 public:
  Target(uint32_t id, pid_t pid, std::string records, const Pace& pace, Outbox& outbox)
      : id(id), memory_{pid}, folder_(folder_of(pid)), records_(std::move(records)), pace_(pace), outbox_(outbox) {
    thread_ = quiet_thread("gpuprof-stacks", [this] { follow(); });
  }

  ~Target() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    woken_.notify_one();
    thread_.join();
  }

  const uint32_t id;

 private:
  struct Track {
    StackReader::Seen seen;
    SampleRow last{};
    size_t row = 0;
    uint64_t round = 0;
  };

  // False when it is time to end.
  bool rest(int64_t ns) {
    std::unique_lock lock(mutex_);
    for (; !woken_.wait_for(lock, std::chrono::nanoseconds(ns), [this] { return is_over_; }); ns = kWorkerPeriod) {
      if (!pace_.is_resting) return true;
    }
    return false;
  }

  // Reading a process's mappings holds up its own changes to them, so that is done ever more rarely until an exec.
  void follow() {
    ask_for_prompt_wakeups();
    std::string program;
    int64_t since = 0, due = 0;
    while (true) {
      const int64_t now = now_ns(CLOCK_MONOTONIC);
      char path[4096];
      const std::string current(path, std::max<ssize_t>(readlink((folder_ + "/exe").c_str(), path, sizeof path), 0));
      if (!since || current != program) program = current, since = due = now;
      if (now >= due) {
        due = 2 * now - since;
        try {
          if (const auto python = find_interpreter(memory_)) sample(*python), since = 0;
        } catch (const Refusal& refusal) {
          outbox_.log(
              event("refused").number("id", id).number("error", refusal.error).text("release", refusal.release));
          due = INT64_MAX;
        }
      }
      if (!rest(since ? std::clamp(now - since, kPeriod, kSearchPeriod) : kPeriod)) return;
    }
  }

  // Until the end, or an exec.
  void sample(const Interpreter& python) {
    StackReader reader(memory_, python, outbox_);
    std::vector<StackReader::Thread> threads;
    std::map<Address, Track> tracks;
    std::minstd_rand random(id);
    // A forked child with no records of its own is a data loader's worker or the like, and there may be hundreds.
    bool is_worker = id > 1 && Status(folder_).is_forked();
    int64_t pause = pace_.period;
    for (uint64_t round = 1;; ++round) {
      const int64_t began = now_ns(CLOCK_MONOTONIC), used = now_ns(CLOCK_THREAD_CPUTIME_ID);
      if (!reader.list_threads(threads)) return;
      for (const auto& thread : threads) {
        Track& track = tracks[thread.state];
        track.round = round;
        const int64_t time = now_ns();
        if (const auto frame = reader.read(thread, track.seen))
          note(track, thread, *frame, time, kMaxDelay + 3 * pause);
      }
      for (auto track = tracks.begin(); track != tracks.end();) {
        track = track->second.round == round ? std::next(track) : tracks.erase(track);
      }
      if (is_worker && round % 8 == 0) is_worker = access(records_.c_str(), F_OK);
      const int64_t period = std::max(pace_.period, is_worker ? kWorkerPeriod : 0);
      // Uneven, so that it cannot keep step with the program's loop. Only a spread of a whole period is fair to a loop
      // of about that length. Dense samples keep to a narrow one, since they must not miss a short wait.
      const int64_t spread = pace_.period >= kSparsePeriod ? period : period * 2 / 5;
      const int64_t next = began + period * 19 / 20 - spread / 2 + random() % spread;
      pause = std::max<int64_t>(next - now_ns(CLOCK_MONOTONIC), kRestFactor * (now_ns(CLOCK_THREAD_CPUTIME_ID) - used));
      if (!rest(pause)) return;
    }
  }

  // Each of two neighbouring samples stands for half of the time between them.
  void note(Track& track, const StackReader::Thread& thread, uint32_t frame, int64_t time, int64_t max_gap) {
    const char state = frame ? Status(folder_ + "/task/" + std::to_string(thread.id)).state : 0;
    const uint8_t flags = (state == 'R' ? kRunning : state ? kAsleep : 0) | (thread.is_collecting ? kCollecting : 0);
    SampleRow earlier = std::exchange(track.last, SampleRow{time, time, id, thread.id, frame, flags}),
              later = track.last;
    if (earlier.thread != thread.id || time <= earlier.start || time - earlier.start > max_gap) return;
    earlier.end = later.start = earlier.start + (time - earlier.start) / 2;
    for (const SampleRow& row : {earlier, later}) {
      if (row.frame) outbox_.add(row, track.row);
    }
  }

  const Memory memory_;
  const std::string folder_, records_;
  const Pace& pace_;
  Outbox& outbox_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_over_ = false;
  std::thread thread_;
};

class Sampler {
 public:
  Sampler(pid_t root, std::string spool, int64_t period) : pace{period, false}, spool_(std::move(spool)) {
    adopt(root, Status(folder_of(root)), 0);
    thread_ = quiet_thread("gpuprof-stacks", [this] {
      std::unique_lock lock(mutex_);
      // Often at first, since a wrapper starts its program at once.
      for (int64_t pause = 2 * kMs;
           !woken_.wait_for(lock, std::chrono::nanoseconds(pause), [this] { return is_over_; });) {
        const int64_t used = now_ns(CLOCK_THREAD_CPUTIME_ID);
        search();
        pause = std::max<int64_t>(std::min(2 * pause, kSearchPeriod),
                                  kRestFactor * (now_ns(CLOCK_THREAD_CPUTIME_ID) - used));
      }
    });
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    woken_.notify_one();
    thread_.join();
    family_.clear();
  }

  Pace pace;
  Outbox outbox;

 private:
  void adopt(pid_t pid, const Status& status, uint32_t parent) {
    const std::string name = std::to_string(pid) + "-" + std::to_string(status.started);
    outbox.log(
        event("process").number("id", ++last_id_).number("parent", parent).number("pid", pid).text("name", name));
    family_.try_emplace(pid, last_id_, pid, spool_ + "/" + name, pace, outbox);
  }

  void search() {
    std::set<pid_t> listed = all_pids();
    for (auto member = family_.begin(); member != family_.end();) {
      member = listed.count(member->first) ? std::next(member) : family_.erase(member);
    }
    std::multimap<unsigned long long, std::pair<pid_t, Status>> fresh;  // parents first
    for (const pid_t pid : listed) {
      if (known_.count(pid) || family_.count(pid)) continue;
      const Status status(folder_of(pid));
      fresh.insert({status.started, {pid, status}});
    }
    known_.swap(listed);
    for (const auto& [started, process] : fresh) {
      const auto parent = family_.find(process.second.parent);
      if (parent != family_.end())
        never_throw([&, &child = process] { adopt(child.first, child.second, parent->second.id); });
    }
  }

  const std::string spool_;
  std::map<pid_t, Target> family_;
  std::set<pid_t> known_;
  uint32_t last_id_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_over_ = false;
  std::thread thread_;
};

}  // namespace
}  // namespace gpuprof

#pragma GCC visibility push(default)
extern "C" {

// Null if no thread can be started.
void* gpuprof_stacks_start(int pid, const char* spool, int interval_ms) {
  try {
    return new gpuprof::Sampler(pid, spool, interval_ms * gpuprof::kMs);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void* gpuprof_stacks_outbox(void* handle) { return &static_cast<gpuprof::Sampler*>(handle)->outbox; }

// Gives the samples, frames and events since the last call, which stay valid until the next.
void gpuprof_stacks_take(void* outbox, iovec pieces[3]) {
  auto& [samples, frames, events] = static_cast<gpuprof::Outbox*>(outbox)->take();
  pieces[0] = {samples.data(), samples.size() * sizeof samples[0]};
  pieces[1] = {frames.data(), frames.size() * sizeof frames[0]};
  pieces[2] = {events.data(), events.size()};
}

void gpuprof_stacks_rest(void* handle, int is_wanted) {
  static_cast<gpuprof::Sampler*>(handle)->pace.is_resting = is_wanted;
}

void gpuprof_stacks_stop(void* handle) { static_cast<gpuprof::Sampler*>(handle)->stop(); }

void gpuprof_stacks_free(void* handle) { delete static_cast<gpuprof::Sampler*>(handle); }
}
#pragma GCC visibility pop
