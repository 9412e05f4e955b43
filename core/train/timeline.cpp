#include "core/train/timeline.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/ranges.h>

#include <numeric>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/comm/host_memory.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kOpening = "{\"traceEvents\":[\n";
constexpr std::string_view kClosing = "\n]}\n";

std::string label(std::string_view what, int rank, trace::Track track, const std::string& name) {
  const Json event{
      {"name", what}, {"ph", "M"}, {"pid", rank}, {"tid", track}, {"args", {{"name", name}}}};
  return json_text(event);
}

std::string labels_of(const Communicator& group) {
  std::vector<std::string> events;
  for (int rank = 0; rank < group.size(); ++rank) {
    events.insert(
        events.end(),
        {label("process_name", rank, {}, fmt::format("rank {} on {}", rank, group.host_of(rank))),
         label("thread_name", rank, trace::Track::kTraining, "training"),
         label("thread_name", rank, trace::Track::kCollectives, "collectives")});
  }
  return fmt::to_string(fmt::join(events, ",\n"));
}

File open_timeline_file(const Path& path) {
  if (path.has_parent_path()) make_folder(path.parent_path());
  File file = File::open_to_append(path);
  const std::string start = first_bytes(path, kOpening.size());
  if (!start.empty() && start != kOpening)
    reject_file(path, "is no timeline, and would be overwritten; choose another name");
  if (file.try_lock() == File::Lock::kHeldElsewhere)
    reject_file(path, "another job is writing this timeline");
  return file;
}

/// Returns time zero on this rank's clock. A barrier aligns the hosts, and a host has one clock.
std::int64_t common_start(Communicator& group) {
  group.barrier();
  const std::vector<std::int64_t> times = group.gather_sizes({trace::now()});
  std::int64_t start = times[group.rank()];
  for (const int rank : ranks_on_host(group)) start = std::min(start, times[rank]);
  return start;
}

}  // namespace

Timeline::Timeline(Path path, Communicator& group) : path_(std::move(path)), group_(group) {
  run_on_root(group, [&] {
    try {
      std::optional<File> stream = open_if_stream(path_);
      is_stream_ = stream.has_value();
      file_ = std::make_unique<File>(stream ? std::move(*stream) : open_timeline_file(path_));
      append(std::string(kOpening) + labels_of(group));
    } catch (const Error& error) {
      throw InputError(error.what());
    }
  });
  start_nanoseconds_ = common_start(group);
  trace::set_recording(true);
}

Timeline::~Timeline() {
  trace::set_recording(false);
  trace::take();
  try {
    if (is_stream_) file_->write(kClosing);
  } catch (const Error& error) {
    log::warning(error.what());
  }
}

void Timeline::flush() {
  std::string events;
  for (const trace::Record& record : trace::take()) {
    const std::string name =
        record.number < 0 ? record.name : fmt::format("{} bucket {}", record.name, record.number);
    events += fmt::format(
        ",\n"
        R"({{"name":"{}","ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})",
        name, group_.rank(), static_cast<int>(record.track),
        static_cast<double>(record.begin_nanoseconds - start_nanoseconds_) / 1e3,
        static_cast<double>(record.end_nanoseconds - record.begin_nanoseconds) / 1e3,
        record.bytes > 0 ? fmt::format(R"(,"args":{{"bytes":{}}})", record.bytes) : "");
  }
  const std::vector<std::string> by_rank = gather_text(group_, std::move(events));
  run_on_root(group_,
              [&] { append(std::accumulate(by_rank.begin(), by_rank.end(), std::string())); });
}

void Timeline::append(const std::string& events) {
  if (is_stream_) return file_->write(events);
  std::error_code ignored;
  std::filesystem::resize_file(path_, end_, ignored);
  file_->write(events + std::string(kClosing));
  end_ += events.size();
}

}  // namespace halay
