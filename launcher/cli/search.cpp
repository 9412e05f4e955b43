#include "launcher/search/search.h"

#include "launcher/cli/command.h"
#include "launcher/search/search_flags.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

void search_and_refit(const std::shared_ptr<Session>& session, const Flags& flags) {
  const Flags winner = search::run_search(session, flags);
  if (flags.on("refit")) train_command().run(session, winner);
}

}  // namespace

Command search_command() {
  std::vector<FlagGroup> groups = train_flags();
  groups.insert(groups.begin(), search::search_flags());
  return {
      .name = "search",
      .summary = "Try many settings, on groups of ranks. With the same --out again, it resumes.",
      .usage =
          "--space FILE --model MODEL --data PATH --out DIR [FLAGS]\n"
          "  halay search --space FILE --out DIR [FLAGS] -- COMMAND...",
      .groups = groups,
      .examples = R"(
  With a space.toml of these two lines:
    lr = [1e-4, 3e-4, 1e-3]
    optimizer = ["adam", "rmsprop"]
  the whole grid, cross-validated on four groups of two ranks:
    mpirun -np 8 halay search --space space.toml --folds 5 --ranks-per-trial 2 \
        --model mnist-cnn --data DIR --out runs/search
  Stopping poor trials early, and training the winner:
    halay search --space space.toml --method halving --refit \
        --model mnist-cnn --data DIR --out runs/quick
  Learning from earlier trials for an hour, with a script that prints "halay-score STEP VALUE":
    mpirun -np 4 halay search --space space.toml --method tpe --time-budget 3600 \
        --out runs/script -- python train.py --lr {lr} --optimizer {optimizer}
)",
      .alternatives = alternative_settings(),
      .takes_command = true,
      .run = search_and_refit};
}

}  // namespace halay::cli
