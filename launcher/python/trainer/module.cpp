// Defines the module halay._trainer, which halay/_trainer.pyi documents.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/base/exit_status.h"
#include "core/base/interrupts.h"
#include "core/base/stopped.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/io/json.h"
#include "core/train/script_records.h"
#include "core/train/signal_handlers.h"
#include "halay/comm/agreement.h"
#include "halay/models/catalog.h"
#include "halay/train/stop_signals.h"
#include "launcher/python/trainer/predictor.h"
#include "launcher/python/trainer/weights.h"
#include "launcher/runtime/job_options.h"
#include "launcher/runtime/training_run.h"
#include "launcher/settings/settings.h"

namespace halay::python {
namespace {

namespace nb = nanobind;

template <class T>
using Flat = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
/// This is a `halay._samples.Packed`.
using Packed =
    std::tuple<std::string, Flat<std::uint8_t>, Shape, char, std::int64_t, Flat<std::int64_t>>;
using PackedSplit = std::pair<Packed, Packed>;
using Settings = std::map<std::string, std::string>;

readers::HeldArray held_array(const Packed& packed) {
  const auto& [name, bytes, shape, kind, item_bytes, ends] = packed;
  return {.name = name,
          .bytes = std::as_bytes(std::span(bytes.data(), bytes.size())),
          .layout = {shape, kind, item_bytes},
          .file_ends = {ends.data(), ends.size()}};
}

readers::HeldSplit held_split(const PackedSplit& split) {
  return {held_array(split.first), held_array(split.second)};
}

Flags flags_of(const Settings& settings) {
  const std::vector<FlagGroup> groups = train_flags();
  Flags flags;
  for (const auto& [key, text] : settings) {
    std::string name = key;
    std::replace(name.begin(), name.end(), '_', '-');
    try {
      const Flag* flag = find_flag(groups, name);
      if (flag == nullptr) throw InputError("is not a setting" + suggest_flag(groups, name, ""));
      flags.values[name] = flag->parse(text);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{} {}", key, error.what()));
    }
  }
  return flags;
}

std::vector<std::pair<std::string, std::string>> list_settings() {
  std::vector<std::pair<std::string, std::string>> all;
  for (const Setting& setting : all_settings())
    all.emplace_back(setting.flag.name, flag_of(setting.flag.name).help);
  return all;
}

[[noreturn]] void raise_stop(bool was_interrupted) {
  const nb::gil_scoped_acquire gil;
  if (was_interrupted) {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  } else {
    PyErr_SetObject(PyExc_SystemExit, nb::int_(+kExitStopped).ptr());
  }
  throw nb::python_error();
}

void train(Session& session, const Settings& settings, const PackedSplit& training,
           const std::optional<PackedSplit>& validation) {
  const nb::gil_scoped_release released;
  Flags flags;
  run_together(session.world(), [&] { flags = flags_of(settings); });
  readers::HeldData held{held_split(training)};
  if (validation) held.validation = held_split(*validation);

  // Python's handlers cannot run during this call, so the trainer's take over until it ends.
  SavedSignalHandlers handlers;
  clear_stop_request();
  forget_interrupts();
  catch_stop_signals();
  try {
    run_training(std::shared_ptr<Session>(&session, [](Session* /*kept*/) {}), flags, &held);
  } catch (const Stopped&) {
    supervision::report(supervision::kStopping);
    const bool was_interrupted = forget_interrupts();
    // A launcher may repeat its signal, which must not kill a rank that is exiting.
    if (!was_interrupted) handlers.release();
    raise_stop(was_interrupted);
  }
}

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::bytes read_weights(const nb::bytes& path, const nb::bytes& model, const Shape& image,
                       const Settings& settings) {
  const double crop = flags_of(settings).get<double>("crop-fraction").value_or(0);
  const std::string bytes = pack_weights(text_of(path), {text_of(model), image, crop});
  return nb::bytes(bytes.data(), bytes.size());
}

void open_predictor(Predictor* self, const nb::bytes& weights, const Settings& settings, int gpu,
                    const std::optional<std::string>& last_layer) {
  const Flags flags = flags_of(settings);
  const bool bf16 = flags.get<std::string>("precision") == "bf16";
  new (self)
      Predictor(unpack_weights(text_of(weights)), {job_options(flags), gpu, bf16, last_layer});
}

nb::ndarray<nb::numpy, float> predict(Predictor& self, const Packed& samples) {
  auto values = std::make_unique<std::vector<float>>();
  {
    const nb::gil_scoped_release released;
    *values = self.outputs(held_array(samples));
  }
  std::vector<float>* const kept = values.release();
  const nb::capsule owner(kept,
                          [](void* own) noexcept { delete static_cast<std::vector<float>*>(own); });
  return {kept->data(), {kept->size()}, owner};
}

void open_records(ScriptRecords* self, const nb::bytes& folder, const std::string& model,
                  const std::string& settings, std::int64_t step, std::int64_t last_step,
                  double batch, const std::string& metric, const std::vector<std::string>& hosts) {
  ScriptRecords::guard_earlier_run(text_of(folder), model, settings, step);
  new (self) ScriptRecords(text_of(folder), model, settings,
                           {.step = step,
                            .last_step = last_step,
                            .samples_per_step = batch,
                            .metric = metric,
                            .hosts = hosts});
}

}  // namespace
}  // namespace halay::python

NB_MODULE(_trainer, module) {     // NOLINT(performance-unnecessary-value-param)
  using namespace halay::python;  // NOLINT(google-build-using-namespace)
  // That module has the Session type, and translates halay's exceptions.
  nanobind::module_::import_("halay._native");
  module.def("settings", &list_settings);
  module.def("is_built_in",
             [](const std::string& name) { return halay::models::find(name) != nullptr; });
  module.def("check_settings", [](const Settings& settings) { flags_of(settings); });
  module.def("train", &train, nanobind::arg(), nanobind::arg(), nanobind::arg(),
             nanobind::arg().none());
  module.def("read_weights", &read_weights);
  module.def("write_weights", [](const nanobind::bytes& path, const nanobind::bytes& weights) {
    halay::write_safetensors(text_of(path), unpack_weights(text_of(weights)).file,
                             halay::Integrity::kChecksum);
  });
  module.def("schema_of", [](const nanobind::bytes& weights) {
    return unpack_weights(text_of(weights)).schema.value().to_json();
  });
  nanobind::class_<halay::ScriptRecords>(module, "Records")
      .def("__init__", &open_records)
      .def("write",
           [](halay::ScriptRecords& self, const std::string& line) {
             self.write(nlohmann::ordered_json::parse(line));
           })
      .def("end",
           [](halay::ScriptRecords& self, const std::string& state, const std::string& error) {
             self.end(halay::run_state_named(state).value(), error);
           });
  nanobind::class_<Predictor>(module, "Predictor")
      .def("__init__", &open_predictor, nanobind::arg(), nanobind::arg(), nanobind::arg(),
           nanobind::arg().none())
      .def_prop_ro("output_shape", &Predictor::output_shape)
      .def("outputs", &predict);
}
