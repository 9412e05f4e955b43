#include "halay/data/loader.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/in_threads.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/data/image_upload.h"
#include "core/data/sample_values.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// `draw_move` takes the streams before this one.
constexpr std::uint64_t kResizedCropStream = 3;

void check_specs(const std::vector<TensorSpec>& specs) {
  if (specs.empty()) throw InputError("the data set lists no tensors");
  std::set<std::string> names;
  for (const TensorSpec& spec : specs) {
    const auto reject = [&](std::string_view cause) {
      throw InputError(fmt::format("the data set's tensor {} {}", spec.name, cause));
    };
    if (!names.insert(spec.name).second) reject("is listed twice");
    if (std::any_of(spec.shape.begin(), spec.shape.end(), [](auto extent) { return extent < 1; }))
      reject("cannot be " + shape_text(spec.shape));
    if (spec.type != DataType::kUint8 && spec.type != DataType::kInt32 &&
        spec.type != DataType::kInt64 && spec.type != DataType::kFloat32)
      reject(fmt::format("is {}, but must be uint8, int32, int64 or float32", name_of(spec.type)));
  }
}

/// Returns whether a tensor has values for each pixel of the image, as a mask does.
bool is_by_pixel(const TensorSpec& spec, const Shape& image) {
  return spec.shape.size() >= 2 && spec.shape[0] == image[0] && spec.shape[1] == image[1];
}

void mirror(BufferView values, const Shape& image) {
  const std::int64_t pixel = values.bytes() / (image[0] * image[1]);
  for (std::byte* row = values.data; row < values.data + values.bytes(); row += image[1] * pixel) {
    for (std::int64_t x = 0; x < image[1] / 2; ++x)
      std::swap_ranges(row + x * pixel, row + (x + 1) * pixel, row + (image[1] - 1 - x) * pixel);
  }
}

void check_can_augment(const std::vector<TensorSpec>& specs, const Augmentation& augmentation) {
  if (specs[0].shape.size() != 3 || specs[0].type != DataType::kFloat32) {
    throw InputError(fmt::format("only images can be augmented, not {} samples of {}",
                                 name_of(specs[0].type), shape_text(specs[0].shape)));
  }
  for (const TensorSpec& spec : std::span(specs).subspan(1)) {
    const bool crops = augmentation.crop || augmentation.resized_crop;
    if (spec.shape.size() < 2 || (!crops && is_by_pixel(spec, specs[0].shape))) continue;
    throw InputError(
        fmt::format("augmentation {} only the image, so {} would no longer line up with it",
                    crops ? "crops" : "flips", spec.name));
  }
}

std::int64_t padded_bytes(const TensorSpec& spec, std::int64_t samples) {
  return round_up(samples * element_count(spec.shape) * bytes_per_element(spec.type),
                  Buffer::kAlignmentBytes);
}

std::int64_t batch_bytes(const std::vector<TensorSpec>& specs, std::int64_t samples) {
  std::int64_t bytes = 0;
  for (const TensorSpec& spec : specs) bytes += padded_bytes(spec, samples);
  return bytes;
}

/// Cuts `memory` into one aligned view for each tensor of a batch.
std::vector<BufferView> lay_out(BufferView memory, const std::vector<TensorSpec>& specs,
                                std::int64_t samples) {
  std::vector<BufferView> views;
  for (const TensorSpec& spec : specs) {
    views.push_back({memory.data, samples * element_count(spec.shape), spec.type, memory.memory});
    memory.data += padded_bytes(spec, samples);
  }
  return views;
}

/// Sums the weights into `batch`, and refuses values that a kernel could not use safely.
void check_values(Batch& batch, const std::vector<BufferView>& on_host,
                  std::span<const std::int64_t> indices) {
  const auto reject = [&](std::size_t tensor, std::int64_t element, const std::string& rule) {
    const TensorSpec& spec = batch.tensors[tensor].spec;
    throw InputError(fmt::format("sample {} has {:g} in its {}, but {}",
                                 indices[element / element_count(spec.shape)],
                                 value_at(on_host[tensor], element), spec.name, rule));
  };
  BufferView weights;
  batch.weight_sum = 0;
  batch.nonzero_weights = 0;
  if (const BatchTensor* found = batch.find(TensorSpec::kWeight)) {
    const std::size_t tensor = found - batch.tensors.data();
    weights = on_host[tensor];
    for (std::int64_t i = 0; i < weights.elements; ++i) {
      const double weight = value_at(weights, i);
      if (!std::isfinite(weight) || weight < 0)
        reject(tensor, i, "weights are finite and not negative");
      batch.weight_sum += weight;
      batch.nonzero_weights += weight > 0 ? 1 : 0;
    }
  }
  for (std::size_t tensor = 0; tensor < batch.tensors.size(); ++tensor) {
    const TensorSpec& spec = batch.tensors[tensor].spec;
    const BufferView values = on_host[tensor];
    // A masked target may hold anything, such as PyTorch's -100.
    const bool can_be_masked = spec.name == TensorSpec::kTarget && weights.elements > 0 &&
                               values.elements % weights.elements == 0;
    for (std::int64_t i = 0; spec.classes > 0 && i < values.elements; ++i) {
      const double value = value_at(values, i);
      if (value >= 0 && value < static_cast<double>(spec.classes)) continue;
      if (can_be_masked && value_at(weights, i / (values.elements / weights.elements)) == 0)
        continue;
      reject(tensor, i, fmt::format("its values run from 0 to {}", spec.classes - 1));
    }
  }
}

const ImageUpload* upload_of(const DatasetPointer& data) {
  return dynamic_cast<const ImageUpload*>(data.get());
}

}  // namespace

// If a GPU expands the images, `data_` is an ImageUpload and `specs_` are the tensors that travel.
// The float32 images then follow those tensors in a slot's resident memory.
Loader::Loader(DatasetPointer data, Sampler sampler, Device& device, const LoaderOptions& options)
    : data_(std::move(data)),
      sampler_(std::move(sampler)),
      device_(device),
      options_(options),
      specs_(data_->tensors()) {
  check_specs(specs_);
  if (options.augmentation.any()) check_can_augment(specs_, options.augmentation);
  const std::vector<TensorSpec> batch_specs = specs_;
  const std::int64_t samples =
      std::max(sampler_.share_size(1), sampler_.share_size(sampler_.steps_per_epoch()));
  std::int64_t expanded_bytes = 0;
  if (DatasetPointer upload = options.augmentation.resized_crop
                                  ? nullptr
                                  : ImageUpload::make(data_, device, options.augmentation.any())) {
    data_ = std::move(upload);
    specs_ = data_->tensors();
    expanded_bytes = padded_bytes(batch_specs[0], samples);
  }
  const std::int64_t bytes = batch_bytes(specs_, samples);
  for (Slot& slot : slots_) {
    slot.staged = device.allocate_staging(bytes, DataType::kUint8);
    if (device.memory() != Memory::kHost)
      slot.resident = device.allocate(bytes + expanded_bytes, DataType::kUint8);
    slot.uploaded = device.make_event();
    slot.consumed = device.make_event();
    for (const TensorSpec& spec : batch_specs) slot.batch.tensors.push_back({spec});
  }
}

Loader::Loader(const DatasetPointer& data, const SamplerOptions& sampling,
               const Communicator& group, Device& device, const LoaderOptions& options)
    : Loader(data, Sampler(data->size(), sampling, group.rank(), group.size()), device, options) {}

Loader::~Loader() { stop(); }

std::string Loader::description() const {
  const SamplerOptions& sampling = sampler_.options();
  return fmt::format(
      "{} an epoch of {}{}, {}, from {}", counted(steps_per_epoch(), "step"),
      counted(sampling.global_batch, "sample"),
      sampling.slices > 0 ? " in " + counted(sampling.slices, "slice") : "",
      sampling.shuffle ? fmt::format("shuffled by seed {}", sampling.seed) : "in order",
      data_->fingerprint());
}

Loader::Batches Loader::steps(Range steps) {
  seek(steps);
  return Batches(*this);
}

void Loader::seek(Range steps) {
  if (steps.begin < 1) throw InputError("steps and epochs count from 1");
  stop();
  // An earlier loop may have been left in the middle.
  for (Slot& slot : slots_) {
    slot.consumed->record(Queue::kCompute);
    device_.wait(*slot.uploaded);
  }
  steps_ = steps;
  next_step_ = filled_end_ = released_end_ = steps.begin;
  stopping_ = false;
  reader_ = std::thread([this] { read_ahead(); });
}

const Batch* Loader::next() {
  const std::int64_t step = next_step_++;
  if (step >= steps_.end) return nullptr;
  const trace::Span span("data");
  if (step > steps_.begin) {
    const Slot& previous = slot_of(step - 1);
    previous.consumed->record(Queue::kCompute);
    device_.wait(*previous.uploaded);
  }
  {
    const Stopwatch clock;
    std::unique_lock lock(mutex_);
    released_end_ = step;
    changed_.notify_all();
    changed_.wait(lock, [&] { return filled_end_ > step; });
    waited_ += clock.elapsed();
  }

  Slot& slot = slot_of(step);
  if (slot.failure) std::rethrow_exception(slot.failure);
  if (device_.memory() != Memory::kHost) {
    const Range used{0, batch_bytes(specs_, slot.batch.samples())};
    slot.consumed->hold(Queue::kInput);
    device_.copy(slot.staged.view().slice(used), slot.resident.view().slice(used), Queue::kInput);
    if (const ImageUpload* upload = upload_of(data_)) {
      upload->expand(lay_out(slot.resident.view(), specs_, slot.batch.samples()),
                     slot.batch.tensors[0].values);
    }
    slot.uploaded->record(Queue::kInput);
    slot.uploaded->hold(Queue::kCompute);
  }
  return &slot.batch;
}

void Loader::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (reader_.joinable()) reader_.join();
}

void Loader::read_ahead() {
  for (std::int64_t step = steps_.begin; step < steps_.end; ++step) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || step < released_end_ + kSlots; });
      if (stopping_) return;
    }
    Slot& slot = slot_of(step);
    try {
      slot.failure = nullptr;
      fill(slot, step);
    } catch (...) {
      slot.failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    filled_end_ = step + 1;
    changed_.notify_all();
  }
}

void Loader::fill(Slot& slot, std::int64_t step) {
  const Sampler::Draw draw = sampler_.draw(step);
  const std::int64_t samples = std::ssize(draw.indices);
  const BufferView memory =
      (device_.memory() == Memory::kHost ? slot.staged : slot.resident).view();
  slot.on_host = lay_out(slot.staged.view(), specs_, samples);
  const std::vector<BufferView> on_device = lay_out(memory, specs_, samples);
  for (std::size_t tensor = 0; tensor < slot.batch.tensors.size(); ++tensor)
    slot.batch.tensors[tensor].values = on_device[tensor];
  if (upload_of(data_) != nullptr) {
    BufferView& images = slot.batch.tensors[0].values;
    images.data = memory.data + slot.staged.view().bytes();
    images.type = DataType::kFloat32;
  }
  slot.batch.step = step;
  slot.batch.first_sample = draw.first_sample;
  slot.batch.global_samples = draw.global_samples;
  slot.batch.passes.assign(draw.passes.begin(), draw.passes.end());

  // Starting a thread costs about as much as copying this many elements.
  constexpr std::int64_t kWorthAThread = 1 << 17;
  const std::int64_t threads = std::clamp<std::int64_t>(slot.on_host[0].elements / kWorthAThread, 1,
                                                        std::max(options_.threads, 1));
  in_threads(samples, threads, [&](Range rows) { read_rows(slot, draw, rows); });
  check_values(slot.batch, slot.on_host, draw.indices);
}

void Loader::read_rows(const Slot& slot, const Sampler::Draw& draw, Range rows) const {
  const Random random =
      Random(sampler_.options().seed, RandomPurpose::kAugmentation).fork(slot.batch.step);
  const bool gpu_augments = options_.augmentation.any() && upload_of(data_) != nullptr;
  std::vector<float> original(
      options_.augmentation.any() && !gpu_augments ? element_count(specs_[0].shape) : 0);
  std::vector<BufferView> sample(specs_.size());
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::size_t tensor = 0; tensor < specs_.size(); ++tensor) {
      const std::int64_t width = element_count(specs_[tensor].shape);
      sample[tensor] = slot.on_host[tensor].slice({row * width, (row + 1) * width});
    }
    const BufferView image = sample[0];
    if (!original.empty()) sample[0] = view_of(original);
    const Augmentation& augmentation = options_.augmentation;
    const Random own = random.fork(draw.place_of(row));
    if (augmentation.resized_crop) {
      data_->read_cropped(draw.indices[row], own.fork(kResizedCropStream), sample);
    } else {
      data_->read_tensors(draw.indices[row], sample);
    }
    if (!augmentation.any()) continue;
    const Shape& shape = specs_[0].shape;
    const ImageMove move = draw_move(augmentation, shape, own);
    for (std::size_t tensor = 1; move.mirror != 0 && tensor < specs_.size(); ++tensor) {
      if (is_by_pixel(specs_[tensor], shape)) mirror(sample[tensor], shape);
    }
    if (gpu_augments) {
      sample.back().as<ImageMove>()[0] = move;
    } else {
      augmentation.apply(original, shape, own, image.as<float>());
    }
  }
}

}  // namespace halay
