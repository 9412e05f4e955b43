// Predictions from a trained model's file alone:  use_model WEIGHTS DATA OUT.csv
#include <halay/halay.h>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  halay::Context job = halay::init();
  halay::LoadedModel loaded = halay::load_model(argv[1], job);
  const halay::DataSplits data = halay::open_inputs(argv[2], loaded.reading);
  halay::write_predictions(argv[3], data.test, loaded.schema, loaded.model, job.world());
  job.close();
}
