// This process's folder in the spool: append-only segments that say what they hold (docs/internals/storage.md).
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "json.h"
#include "ledger.h"

namespace gpuprof {

// Declares a packed row and its description from one list of fields:
//   #define MY_FIELDS(F) F(uint64_t, start) F(uint32_t, id)
//   GPUPROF_ROW(MyRow, MY_FIELDS);
#define GPUPROF_MEMBER(type, name) type name;
#define GPUPROF_DESCRIBE(type, name) +gpuprof::describe_field<type>(#name)
#define GPUPROF_ROW(Name, FIELDS)                                                              \
  struct __attribute__((packed)) Name {                                                        \
    FIELDS(GPUPROF_MEMBER)                                                                     \
    static std::string fields() { return (std::string() FIELDS(GPUPROF_DESCRIBE)).substr(1); } \
  }

template <class Type>
std::string describe_field(const char* name) {
  const char kind = std::is_floating_point_v<Type> ? 'f' : std::is_signed_v<Type> ? 'i' : 'u';
  return std::string(",[\"") + name + "\",\"<" + kind + std::to_string(sizeof(Type)) + "\"]";
}

// Any thread may append. Nothing reaches the disk before Spool::flush.
class Stream {
 public:
  Stream(std::string name, std::string header) : name_(std::move(name)), header_(std::move(header)) {}

  template <class Row>
  void append(const Row& row) {
    append_bytes({reinterpret_cast<const char*>(&row), sizeof row});
  }
  template <class Row>
  void append_all(const std::vector<Row>& rows) {
    append_bytes({reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(Row)}, rows.size());
  }
  void append(const Json& object) { append_bytes(object.line()); }

 private:
  friend class Spool;
  void append_bytes(std::string_view bytes, size_t records = 1);

  const std::string name_, header_;
  std::mutex mutex_;
  std::string pending_;
  uint64_t pending_records_ = 0, overflowed_records_ = 0;
  // These belong to whoever is flushing.
  int file_ = -1;
  unsigned next_segment_ = 0;
  uint64_t segment_bytes_ = 0, segment_opened_ns_ = 0;
};

class Spool {
 public:
  struct Limits {
    uint64_t max_bytes;  // of the whole spool
    uint64_t segment_bytes, segment_ns;
  };

  // It never fails: where the disk has no room even for the folder, all records are counted as lost.
  Spool(const std::string& root, const std::string& writer, Limits limits);
  ~Spool();

  // Streams are written in the order of their creation, so create those that others refer to first.
  // A name that is asked for again gives the same stream.
  template <class Row>
  Stream& rows(const std::string& name) {
    return add(name, R"("format":"rows","fields":[)" + Row::fields() + "]");
  }
  Stream& events(const std::string& name) { return add(name, R"("format":"events")"); }

  // What happened to the capture itself. Its space is reserved, so it can still tell of a full disk.
  void log(const Json& event) { log_.append(event); }
  void loss(const std::string& kind, const std::string& message, int64_t count = -1);

  // After the first failed write, rows are counted and dropped, and the program goes on.
  void flush();
  // Reports those rows, and flushes for the last time.
  void finish();

  const std::string& folder() const { return folder_; }

 private:
  Stream& add(const std::string& name, const std::string& format);
  void flush(Stream& stream);
  bool write(Stream& stream, std::string_view bytes);
  bool open_segment(Stream& stream);
  bool has_room(uint64_t bytes);
  void fail(const std::string& cause);
  bool tell(bool is_final);

  const std::string root_, writer_, folder_;
  const Limits limits_;
  const Ledger ledger_;
  std::mutex mutex_;
  std::deque<Stream> streams_;
  Stream log_;
  std::string spare_;
  uint64_t used_bytes_ = 0, unmeasured_bytes_ = limits_.max_bytes, good_ns_;
  uint64_t written_records_ = 0, unwritten_records_ = 0, told_records_ = 0;
  std::string failure_;
};

}  // namespace gpuprof
