#include "halay/checkpoint/checkpoint.h"

#include "core/checkpoint/snapshot.h"
#include "core/checkpoint/weight_file.h"
#include "core/io/folder_owner.h"
#include "halay/comm/agreement.h"
#include "halay/parallel/replicas.h"

namespace halay {

void save_checkpoint(const Path& run, const Model& model, DistributedOptimizer& optimizer,
                     Communicator& group, const CheckpointOptions& options) {
  // On a GPU, this is where a step that was not finite comes to light.
  if (optimizer.has_score()) optimizer.score();
  require_identical_replicas(model, optimizer, group);
  optimizer.with_common_weights([&] {
    sharded_state(model, optimizer, group.size()).gather(group, [&](NamedTensors sharded) {
      Snapshot(model, optimizer, options).write(run, std::move(sharded));
      report_saved(run);
    });
  });
}

bool load_checkpoint(const Path& run, Model& model, DistributedOptimizer& optimizer,
                     Communicator& group) {
  std::optional<Checkpoint> checkpoint;
  run_on_root(group, [&] {
    checkpoint = read_latest_checkpoint(run);
    require_jobs_own_folder(run, checkpoint.has_value());
  });
  if (broadcast_text(group, checkpoint ? "found" : "").empty()) return false;
  const TensorFile description{.metadata = checkpoint ? checkpoint->content.metadata : Metadata()};
  restore_checkpoint(std::move(checkpoint), model, optimizer, group);
  inherit_metadata(model, description);
  return true;
}

}  // namespace halay
