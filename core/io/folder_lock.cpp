#include "core/io/folder_lock.h"

#include <unistd.h>

#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kTouchInterval{1};
/// An owner on another host is dead if it has not touched the file for so long.
constexpr Seconds kLongestSilence{10};
/// Without locks, a job waits this long to see whether another has signed at the same moment.
constexpr Seconds kSettlingTime{0.25};

std::string first_line(const Path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// Processes for which this is equal can see each other in /proc, and share the kernel's locks.
std::string process_space() {
  std::error_code ignored;
  return fmt::format("{}/{}/{}", host_name(), first_line("/proc/sys/kernel/random/boot_id"),
                     fs::read_symlink("/proc/self/ns/pid", ignored).string());
}

/// Returns the time that tells a process from a later one with its id, or "" if it has ended.
std::string start_time_of(const std::string& process) {
  constexpr std::size_t kStartField = 19;
  const std::string status = first_line("/proc/" + process + "/stat");
  const std::vector<std::string> fields = split_list(status.substr(status.rfind(')') + 1), ' ');
  return fields.size() > kStartField && fields[0] != "Z" ? fields[kStartField] : "";
}

/// The file is opened anew for each look, which makes a network file system ask its server. If
/// `is_unlocked`, the kernel has already said that no process of this host holds it.
bool owner_lives(const Path& path, bool is_unlocked) {
  const std::string record = first_line(path);
  std::string space;
  std::string process;
  std::string start;
  if (!(std::istringstream(record) >> space >> process >> start)) return false;
  if (space == process_space()) return !is_unlocked && start_time_of(process) == start;

  // Changes are compared, not times, since the hosts' clocks may differ.
  std::error_code ignored;
  const fs::file_time_type touched = fs::last_write_time(path, ignored);
  for (const Stopwatch watching; watching.elapsed() < kLongestSilence;
       std::this_thread::sleep_for(kTouchInterval / 10)) {
    const std::string owner = first_line(path);
    if (owner.empty()) return false;
    if (owner != record || fs::last_write_time(path, ignored) != touched) return true;
  }
  return false;
}

File open_lock_file(const Path& path) {
  try {
    return File::open_to_append(path);
  } catch (const Error& error) {
    throw InputError(error.what());
  }
}

}  // namespace

FolderLock::FolderLock(Path folder)
    : folder_(std::move(folder)), path_(folder_ / kName), file_(open_lock_file(path_)) {
  acquire();
  toucher_ = std::make_unique<Repeater>(kTouchInterval, [this] { file_.touch(); });
}

FolderLock::~FolderLock() {
  // A forked child has a copy of this object, but neither the folder nor the thread.
  if (getpid() != process_) {
    [[maybe_unused]] const Repeater* const left = toucher_.release();
    return;
  }
  toucher_.reset();
  if (!stays_signed_) unsign(folder_, own_record_);
  file_.unlock();
}

bool FolderLock::is_signed_by(const Path& folder, const std::string& record) {
  return first_line(folder / kName) == record;
}

bool FolderLock::is_held(const Path& folder) {
  // No cluster's clocks differ by this much, so an older file needs no watching.
  constexpr std::chrono::minutes kSurelyDead{15};
  std::error_code ignored;
  const bool is_local = first_line(folder / kName).starts_with(process_space() + ' ');
  const bool is_recent =
      fs::last_write_time(folder / kName, ignored) > fs::file_time_type::clock::now() - kSurelyDead;
  return (is_local || is_recent) && owner_lives(folder / kName, false);
}

void FolderLock::unsign(const Path& folder, const std::string& record) {
  if (std::error_code ignored; is_signed_by(folder, record))
    fs::resize_file(folder / kName, 0, ignored);
}

void FolderLock::require_held() const {
  std::ifstream file(path_);
  const bool is_open = file.is_open();
  std::string record;
  std::getline(file, record);
  // A read that fails says nothing about the owner.
  if (is_signed_ && is_open && !file.bad() && record != own_record_)
    throw Error(folder_.string() + ": another job has taken this --out, so this one saves nothing");
}

void FolderLock::acquire() {
  // The job's last launch may still be ending, and a network file system keeps the lock of a lost
  // host for a minute or two.
  const bool restarted = environment_integer("HALAY_RESTART_COUNT") > 0 ||
                         environment_integer("SLURM_RESTART_COUNT") > 0;
  File::Lock lock{};
  for (const Stopwatch waiting;; std::this_thread::sleep_for(Seconds(0.1))) {
    lock = file_.try_lock();
    if (lock != File::Lock::kHeldElsewhere && !owner_lives(path_, lock == File::Lock::kTaken))
      break;
    if (!restarted || waiting.elapsed() > Seconds(180)) throw Taken(folder_);
  }

  const std::string process = std::to_string(getpid());
  own_record_ = fmt::format("{} {} {} {:08x}", process_space(), process, start_time_of(process),
                            std::random_device()());
  try {
    sign();
  } catch (const Error& error) {
    // On a full disk the lock alone must do, until the owner has made room.
    if (lock == File::Lock::kUnsupported) throw InputError(error.what());
    return;
  }
  if (lock == File::Lock::kUnsupported) std::this_thread::sleep_for(kSettlingTime);
  if (first_line(path_) != own_record_) throw Taken(folder_);
}

void FolderLock::sign() {
  if (is_signed_) return;
  std::error_code ignored;
  fs::resize_file(path_, 0, ignored);
  file_.write(own_record_ + '\n');
  file_.sync();
  is_signed_ = true;
}

}  // namespace halay
