#include "launcher/search/command_trials.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "halay/comm/agreement.h"
#include "launcher/runtime/job_options.h"
#include "launcher/search/command_run.h"
#include "launcher/search/search_flags.h"
#include "launcher/search/space_file.h"
#include "launcher/search/trial_folders.h"

namespace halay::search {
namespace {

using nlohmann::json;
/// The text for each name that may stand in braces. A key that does not apply has none.
using Values = std::map<std::string, std::optional<std::string>>;

/// An epoch without output may well take longer than a silent peer is given.
constexpr Seconds kUsualLongestSilence{3600};

/// Returns `word` with each {NAME} replaced, or nothing if one of them has no value. What a value
/// brings in is not looked at again.
std::optional<std::string> filled(const std::string& word, const Values& values) {
  std::string text;
  for (std::size_t at = 0; at < word.size(); ++at) {
    const std::size_t end = word[at] == '{' ? word.find('}', at) : std::string::npos;
    const auto found =
        end == std::string::npos ? values.end() : values.find(word.substr(at + 1, end - at - 1));
    if (found == values.end()) {
      text += word[at];
      continue;
    }
    const std::optional<std::string>& value = found->second;
    if (!value) return std::nullopt;
    text += *value;
    at = end;
  }
  return text;
}

/// An argument without a value is left out, and so is the flag before it, as in --momentum
/// {momentum}.
Words filled(const Words& command, const Values& values) {
  Words words;
  bool follows_flag = false;
  for (const std::string& word : command) {
    const std::optional<std::string> text = filled(word, values);
    if (text) words.push_back(*text);
    if (!text && follows_flag && word.starts_with('{')) words.pop_back();
    follows_flag =
        word.starts_with('-') && word != "--" && word.find_first_of("={") == std::string::npos;
  }
  return words;
}

class CommandTrials final : public Trials {
 public:
  CommandTrials(const std::shared_ptr<Session>& session, const Flags& flags)
      : session_(session), flags_(flags), command_(flags.operands) {
    run_together(session->world(), [&] {
      require_command_flags(flags);
      out_ = flags.required_text("out");
      ranks_per_trial_ = ranks_per_trial(flags, session->world().size());
      space_ = read_command_space(flags.required_text("space"));
    });
  }

  const Space& space() const override { return space_.value(); }

  json key_of(const Candidate& candidate) const override {
    return {{"command", command_},
            {"seed", flags_.get<std::int64_t>("seed").value_or(0)},
            {"values", json(settings_of(space(), candidate))}};
  }

  void check(const Candidate& candidate) const override {
    if (!filled(command_[0], values_of(candidate, 0, {})))
      throw InputError("the command's name has a key that some trials lack");
  }

  json prepare(const std::vector<Candidate>& /*examples*/, Rules& rules) override {
    places_ = place_group(*session_, ranks_per_trial_, job_options(flags_).threads);
    rules.metric = kScoreName;
    rules.maximizes = flags_.on("maximize");
    rules_ = rules;
    return {{"a command after --", "given"},
            {"--maximize", rules.maximizes},
            {"--ranks-per-trial", ranks_per_trial_}};
  }

  Report run(const Order& order, const std::function<void(Report)>& report_rung) override {
    if (session_->world().rank() % ranks_per_trial_ > 0) return {};
    const Path files = std::filesystem::absolute(order.folder / kCommandFiles);
    const Values values = values_of(candidate_of(space(), order.settings), order.task.run, files);
    const TrialProcesses processes(files);
    const Words variables{processes.mark(), "HALAY_TRIAL_DIR=" + files.string(),
                          fmt::format("HALAY_TRIAL_SEED={}", rules_.seed_of(order.task.run)),
                          "HALAY_STATE_DIR=" + (files / "commits").string()};
    const Words command = filled(command_, values);
    std::vector<std::string> hosts;
    for (const json& place : places_) hosts.push_back(place["host"]);
    try {
      // The records of an attempt whose files were removed would pass for this one's.
      if (std::error_code ignored; !std::filesystem::exists(files, ignored))
        std::filesystem::remove_all(order.folder, ignored);
      make_folder(files);
      const Seconds silence(flags_.get<double>("timeout").value_or(kUsualLongestSilence.count()));
      return run_command({order, rules_, command.at(0), launch_of(command, places_, variables),
                          processes, hosts, silence, report_rung});
    } catch (const Error& error) {
      const bool is_input = dynamic_cast<const InputError*>(&error) != nullptr;
      return {.kind = is_input ? Report::Kind::kBadInput : Report::Kind::kError,
              .result = {error.what()}};
    }
  }

  void join_study(const Journal& /*journal*/, const std::vector<Candidate>& /*examples*/) override {
    for (const Dimension& dimension : space().dimensions()) {
      if (!mentions(dimension.key))
        log::warning(fmt::format("no argument of the command has {{{}}}", dimension.key));
    }
    if (rules_.repeats > 1 && !mentions("seed"))
      log::warning(
          "no argument of the command has {seed}, so repeats differ only in HALAY_TRIAL_SEED");
  }

  json write_winner(const Winner& winner) const override {
    nlohmann::ordered_json record = winner.record;
    const Path files = winner.folder / kCommandFiles;
    if (winner.candidate)
      record["command"] = filled(command_, values_of(*winner.candidate, 0, files));
    replace_file(out_ / "best.json", json_text(record, 2) + '\n');
    log::info(fmt::format("the best is {}, in {}", winner.name, winner.folder.string()));
    return json::object();
  }

 private:
  Values values_of(const Candidate& candidate, std::int64_t run, const Path& files) const {
    Values values{{"seed", std::to_string(rules_.seed_of(run))}, {"out", files.string()}};
    for (std::size_t index = 0; index < candidate.size(); ++index) {
      const std::optional<FlagValue>& value = candidate[index];
      values[space().dimensions()[index].key] =
          value ? std::optional(to_text(*value)) : std::nullopt;
    }
    return values;
  }

  bool mentions(const std::string& key) const {
    return std::ranges::any_of(command_, [&](const std::string& word) {
      return word.find('{' + key + '}') != std::string::npos;
    });
  }

  std::shared_ptr<Session> session_;
  const Flags& flags_;
  const Words& command_;
  Path out_;
  int ranks_per_trial_ = 1;
  std::optional<Space> space_;
  Rules rules_;
  json places_;
};

}  // namespace

std::unique_ptr<Trials> make_command_trials(const std::shared_ptr<Session>& session,
                                            const Flags& flags) {
  return std::make_unique<CommandTrials>(session, flags);
}

}  // namespace halay::search
