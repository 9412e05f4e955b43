#pragma once

#include "halay/context.h"
#include "launcher/runtime/saved_model.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Returns the flags of a command that uses saved weights, with `own` among them.
std::vector<FlagGroup> trained_model_flags(const std::string& title, const std::vector<Flag>& own);

/// Starts a job for the model of `--weights`, which may be a foreign file that flags describe, or
/// for the Hugging Face folder of `--model`. Only rank 0 reads them, and all calls are collective.
class TrainedModel {
 public:
  TrainedModel(const std::shared_ptr<Session>& session, const Flags& flags);

  Context& job() { return job_; }
  const models::Definition& definition() const { return definition_; }
  /// Returns nothing for a foreign file whose model does not say how it reads data.
  const std::optional<Schema>& saved_schema() const { return saved_.schema; }

  /// Opens `--data` as the model's own data was read.
  DataSplits open(bool needs_labels);

  /// Builds the model and gives it the weights. Call it only once.
  Model& load(const Schema& schema);
  /// Ends the job.
  void close();

 private:
  Path weights_path() const;
  void choose_definition();
  DataOptions own_data_options() const;
  DataOptions foreign_data_options(std::int64_t outputs) const;

  const Flags& flags_;
  Context job_;
  SavedWeights saved_;
  models::Definition definition_;
  std::unique_ptr<Split> split_;
  std::optional<Model> model_;
};

}  // namespace halay
