#include "core/data/tokens/token_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/data/split_names.h"
#include "core/data/tokens/token_files.h"
#include "core/io/unicode.h"

namespace halay::tokens {
namespace {

constexpr int kMostLevels = 16;

std::string extension_of(const Path& file) {
  const std::string last = lower_case(file.extension().string());
  return last == ".gz" ? lower_case(file.stem().extension().string()) : last;
}

std::optional<Form> form_by_name(const Path& file) {
  const std::string extension = extension_of(file);
  if (extension == ".txt" || extension == ".md") return Form::kText;
  if (extension == ".jsonl" || extension == ".ndjson") return Form::kJsonLines;
  if (extension == ".bin") return Form::kIds;
  return std::nullopt;
}

/// Returns whether a file or a folder at the top has no other name than its split's.
bool is_named_plainly(const Path& relative) {
  const std::string top = lower_case(relative.begin()->string());
  return role_of_word(top.substr(0, top.find('.'))) != Role::kUnnamed;
}

/// nanoGPT's token files may have no separator after their split's name.
Role role_of(const Path& relative, Form form) {
  if (const Role role = role_in(relative); role != Role::kUnnamed || form != Form::kIds)
    return role;
  const std::string name = lower_case(relative.string());
  if (name.starts_with("train")) return Role::kTrain;
  return name.starts_with("val") ? Role::kValidation : Role::kUnnamed;
}

void collect_files(const Path& folder, int level, std::vector<Path>& files) {
  if (level > kMostLevels)
    reject_file(folder, fmt::format("lies over {} levels of folders deep", kMostLevels));
  const readers::Listing listing = readers::list_folder(folder);
  files.insert(files.end(), listing.files.begin(), listing.files.end());
  for (const Path& inner : listing.folders) {
    // A run or a search may lie in its data's folder, and its records are no data.
    std::error_code ignored;
    if (!std::filesystem::exists(inner / "run.json", ignored) &&
        !std::filesystem::exists(inner / "search.json", ignored))
      collect_files(inner, level + 1, files);
  }
}

using ByRole = std::map<Role, std::vector<Path>>;

ByRole files_of_form(const std::vector<Path>& files, const Path& folder, Form form) {
  ByRole by_role;
  std::vector<Path> all;
  std::set<Role> plain;
  for (const Path& file : files) {
    if (form_by_name(file) != form) continue;
    const Path relative = file.lexically_relative(folder);
    const Role role = role_of(relative, form);
    by_role[role].push_back(file);
    if (is_named_plainly(relative)) plain.insert(role);
    all.push_back(file);
  }
  if (!by_role.contains(Role::kUnnamed)) return by_role;
  // Among many texts, one may have such a word in its name by chance.
  const bool has_splits = form == Form::kIds
                              ? by_role.size() > 1
                              : by_role.contains(Role::kTrain) && by_role.size() > 2 &&
                                    ((plain.contains(Role::kTrain) && plain.size() > 1) ||
                                     by_role[Role::kUnnamed].size() * 2 < all.size());
  if (!has_splits) return {{Role::kUnnamed, all}};
  by_role.erase(Role::kUnnamed);
  return by_role;
}

void log_skipped(const Path& folder, std::vector<Path> files, const ByRole& used) {
  std::vector<Path> taken;
  for (const auto& entry : used)
    taken.insert(taken.end(), entry.second.begin(), entry.second.end());
  std::sort(taken.begin(), taken.end());
  std::erase_if(files, [&](const Path& file) {
    return std::binary_search(taken.begin(), taken.end(), file);
  });
  std::vector<std::string> names;
  for (const Path& file : files) names.push_back(file.lexically_relative(folder).string());
  if (names.empty()) return;
  log::info(fmt::format("{}: skipping {}: {}", folder.string(), counted(std::ssize(names), "file"),
                        abridged(names, 6)));
}

Layout layout_of_folder(const Path& folder) {
  std::vector<Path> files;
  collect_files(folder, 0, files);
  // Token files that name their split come first, since their source often lies beside them.
  Form form = Form::kIds;
  ByRole used = files_of_form(files, folder, form);
  if (used.empty() || used.contains(Role::kUnnamed)) {
    for (const Form other : {Form::kText, Form::kJsonLines}) {
      ByRole found = files_of_form(files, folder, other);
      if (found.empty()) continue;
      form = other;
      used = std::move(found);
    }
  }
  if (used.empty())
    reject_file(folder, "holds no texts (.txt, .md), JSON lines (.jsonl) or token files (.bin)");
  log_skipped(folder, std::move(files), used);
  Layout layout;
  const std::array splits{&layout.train, &layout.validation, &layout.test, &layout.train};
  for (auto& [role, paths] : used)
    *splits[static_cast<std::size_t>(role)] = SplitFiles{folder, form, std::move(paths)};
  return layout;
}

}  // namespace

Form form_of(const Path& file) {
  const std::string start = first_bytes(file, 256);
  if (has_token_header(start)) return Form::kIds;
  if (const std::optional<Form> named = form_by_name(file)) return *named;
  const std::string extension = extension_of(file);
  if (extension == ".csv" || extension == ".tsv" || extension == ".parquet")
    reject_file(file, "is a table, but the model takes a text, JSON lines or token files");
  const bool is_json = extension == ".json" || start.find("{\"") <= 3;
  return is_json ? Form::kJsonLines : Form::kText;
}

Layout find_layout(const Path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) reject_file(path, "cannot open: " + error.message());
  if (std::filesystem::is_directory(status)) return layout_of_folder(path);
  if (!std::filesystem::is_regular_file(status))
    reject_file(path, "is neither a file nor a folder");
  return {.train = SplitFiles{path, form_of(path), {path}}};
}

}  // namespace halay::tokens
