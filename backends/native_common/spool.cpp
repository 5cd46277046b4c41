#include "spool.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "folder.h"
#include "system.h"

namespace gpuprof {
namespace {

constexpr uint64_t kTinySegmentBytes = 16 << 10;
constexpr size_t kMaxPendingBytes = 64 << 20;
constexpr off_t kLogReserveBytes = 64 << 10;

std::string unused_folder(const std::string& root, const std::string& writer) {
  std::string folder = root + "/" + own_folder_name();
  // After an exec the pid is the same, and the ids in the records start again.
  while (exists(folder + "/" + writer + ".log.000000.seg")) folder += "x";
  return folder;
}

uint64_t size_of(const std::string& folder) {
  uint64_t bytes = 0;
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(folder.c_str()), closedir);
  while (const dirent* entry = entries ? readdir(entries.get()) : nullptr) {
    struct stat seen;
    if (entry->d_name[0] == '.' || fstatat(dirfd(entries.get()), entry->d_name, &seen, AT_SYMLINK_NOFOLLOW)) continue;
    bytes += S_ISDIR(seen.st_mode) ? size_of(folder + "/" + entry->d_name) : seen.st_size;
  }
  return bytes;
}

}  // namespace

void Stream::append_bytes(std::string_view bytes, size_t records) {
  std::lock_guard lock(mutex_);
  // The disk has stalled, and the program's threads must neither wait nor run out of memory.
  if (pending_.size() > kMaxPendingBytes) {
    overflowed_records_ += records;
    return;
  }
  pending_.append(bytes);
  pending_records_ += records;
}

Spool::Spool(const std::string& root, const std::string& writer, Limits limits)
    : root_(root),
      writer_(writer),
      folder_(unused_folder(root, writer)),
      limits_(limits),
      ledger_(root),
      log_(writer + ".log", segment_header()),
      good_ns_(now_ns()) {
  if (create_folder(folder_, writer_) && open_segment(log_)) {
    fallocate(log_.file_, FALLOC_FL_KEEP_SIZE, 0, kLogReserveBytes);
  } else {
    fail(std::strerror(errno));
  }
}

Spool::~Spool() {
  for (Stream& stream : streams_) {
    if (stream.file_ >= 0) close(stream.file_);
  }
  if (log_.file_ >= 0) close(log_.file_);
}

Stream& Spool::add(const std::string& name, const std::string& format) {
  std::lock_guard lock(mutex_);
  for (Stream& stream : streams_) {
    if (stream.name_ == name) return stream;
  }
  return streams_.emplace_back(name, segment_header(format));
}

void Spool::loss(const std::string& kind, const std::string& message, int64_t count) {
  Json loss = event("loss").text("kind", kind).text("message", message);
  log(count < 0 ? loss : loss.number("count", count));
}

void Spool::flush() {
  std::lock_guard lock(mutex_);
  const uint64_t began = now_ns();
  for (Stream& stream : streams_) flush(stream);
  flush(log_);
  if (failure_.empty()) good_ns_ = began;
  if (unwritten_records_ > 2 * told_records_) tell(false);
}

void Spool::finish() {
  flush();
  std::lock_guard lock(mutex_);
  if (!exists(folder_)) fail(std::strerror(errno));
  if (!failure_.empty() && !tell(true)) warn(std::to_string(unwritten_records_) + " records were lost: " + failure_);
  log(event("end").number("time", now_ns()));
  flush(log_);
}

void Spool::flush(Stream& stream) {
  // A program that closes every descriptor may have a file of its own under this number by now.
  if (struct stat seen; fstat(stream.file_, &seen) || uint64_t(seen.st_size) != stream.segment_bytes_) {
    stream.file_ = -1;
  } else if (!seen.st_nlink) {
    fail(std::strerror(ENOENT));
    close(std::exchange(stream.file_, -1));  // which gives its room back
  }
  uint64_t records, overflowed;
  spare_.clear();
  {
    std::lock_guard lock(stream.mutex_);
    spare_.swap(stream.pending_);
    records = std::exchange(stream.pending_records_, 0);
    overflowed = std::exchange(stream.overflowed_records_, 0);
  }
  if (overflowed) log(event("dropped").number("count", overflowed));
  if (!records) return;
  if (&stream == &log_) {
    write(stream, spare_);
    return;
  }
  if (failure_.empty() && !has_room(spare_.size()))
    fail("the spool reached its limit; raise --spool-limit-mib, or use --keep-last");
  if (failure_.empty() && !write(stream, spare_)) fail(std::strerror(errno));
  (failure_.empty() ? written_records_ : unwritten_records_) += records;
}

// Other writers fill the spool too, and old segments may be discarded, so it is measured anew now and then.
bool Spool::has_room(uint64_t bytes) {
  if (unmeasured_bytes_ >= limits_.max_bytes / 64 || used_bytes_ + unmeasured_bytes_ + bytes > limits_.max_bytes) {
    used_bytes_ = size_of(root_);
    unmeasured_bytes_ = 0;
  }
  unmeasured_bytes_ += bytes;
  return used_bytes_ + unmeasured_bytes_ <= limits_.max_bytes;
}

void Spool::fail(const std::string& cause) {
  if (!failure_.empty()) return;
  failure_ = cause;
  warn("recording has stopped, and the program goes on: " + cause);
}

bool Spool::tell(bool is_final) {
  told_records_ = unwritten_records_;
  return ledger_.add(event("unwritten")
                         .text("folder", folder_.substr(root_.size() + 1))
                         .text("writer", writer_)
                         .text("cause", failure_)
                         .number("since", good_ns_)
                         .number("count", unwritten_records_)
                         .number("written", written_records_)
                         .number("is_final", is_final));
}

bool Spool::write(Stream& stream, std::string_view bytes) {
  const bool is_old = now_ns(CLOCK_MONOTONIC) - stream.segment_opened_ns_ >= limits_.segment_ns;
  const bool is_due = &stream != &log_ && stream.segment_bytes_ >= (is_old ? kTinySegmentBytes : limits_.segment_bytes);
  if ((stream.file_ < 0 || is_due) && !open_segment(stream)) return false;
  if (write_all(stream.file_, bytes, stream.segment_bytes_)) {
    stream.segment_bytes_ += bytes.size();
    return true;
  }
  // Take back what part of it arrived, so that every row is either kept or counted.
  const int cause = errno;
  [[maybe_unused]] const int ignored = ftruncate(stream.file_, stream.segment_bytes_);
  errno = cause;
  return false;
}

bool Spool::open_segment(Stream& stream) {
  if (stream.file_ >= 0) close(stream.file_);
  char number[16];
  std::snprintf(number, sizeof number, ".%06u.seg", stream.next_segment_++);
  const std::string path = folder_ + "/" + stream.name_ + number;
  stream.file_ = create_private(path, O_EXCL | O_APPEND);
  stream.segment_bytes_ = stream.header_.size();
  stream.segment_opened_ns_ = now_ns(CLOCK_MONOTONIC);
  if (stream.file_ < 0) return false;
  if (write_all(stream.file_, stream.header_)) return true;
  const int cause = errno;
  close(std::exchange(stream.file_, -1));
  unlink(path.c_str());
  errno = cause;
  return false;
}

}  // namespace gpuprof
