#include "core/parallel/local_steps.h"

#include <array>

#include "core/base/trace.h"
#include "core/graph/model_impl.h"
#include "core/parallel/synchronous_strategy.h"

namespace halay {
namespace {

/// The base of strategies that exchange weights every few steps. The anchor holds the weights that
/// all ranks shared at the last exchange. Between steps, the model's gradient arena serves as
/// scratch space, and SGD's update kernel serves as axpy.
class PeriodicExchange : public SynchronousStrategy {
 public:
  GradientScales begin_step(const BatchCounts& own, const BatchCounts& global) override {
    has_samples_ = own.samples > 0;
    const auto factor = [&](auto whole, auto part) {
      return scales_gradients_ || part == 0 ? static_cast<float>(replicas().size())
                                            : static_cast<float>(whole) / static_cast<float>(part);
    };
    return GradientScales::of_mean(global, factor(global.weight, own.weight),
                                   factor(global.samples, own.samples));
  }

  bool shares_batch_statistics() const override { return false; }

  /// Each rank clips its own gradient, so the norms can travel together with the step's score.
  void on_backward_end() override {
    local_update().clip();
    if (const BufferView norm = local_update().norm(); norm.elements > 0)
      start_reduction(norm, ReduceOp::kMax);
  }

  BufferView finish_clipping() override { return local_update().norm(); }

  void update(std::int64_t step, double learning_rate) override {
    if (step == 1) copy(weights(), anchor());
    if (scales_gradients_ || has_samples_) local_update().apply(step, learning_rate);
  }

  void after_update(std::int64_t step) override {
    if (step % options_.every != 0) return;
    const trace::Span span("sync");
    copy(anchor(), difference());
    subtract(trained_, difference(), 1, weights());
    subtract(statistics_, difference(), 1, weights());
    exchange();
  }

  void adopt_common_weights(std::int64_t step) override {
    if (step % options_.every == 0 && exchange_makes_weights_equal()) return;
    weigh(weights());
    replicas().allreduce(weights(), ReduceOp::kAverage);
  }

  void with_common_weights(std::int64_t step, const std::function<void()>& task) override {
    if (model_holds_mean_) return task();
    copy(weights(), model().gradients());
    adopt_common_weights(step);
    const auto put_back = [&] {
      model_holds_mean_ = false;
      copy(model().gradients(), weights());
    };
    model_holds_mean_ = true;
    try {
      task();
    } catch (...) {
      put_back();
      throw;
    }
    put_back();
  }

  std::vector<StateArena> state() const override {
    std::vector<StateArena> arenas{
        {"anchor", anchor()},
        {"", model_holds_mean_ ? model().gradients() : weights(), StateArena::Scope::kPerRank}};
    local_update().list_state(StateArena::Scope::kPerRank, arenas);
    return arenas;
  }

 protected:
  /// A range of an arena, with the kernel that subtracts over it.
  struct Section {
    Range range;
    Kernel subtract;
  };

  explicit PeriodicExchange(const StrategyParts& parts)
      : SynchronousStrategy(parts),
        options_(parts.options.sync),
        compression_(parts.options.compression),
        // Scaling gradients by each rank's batch size is exact only if ranks exchange in every
        // step. Otherwise it would raise the rate on ranks with more samples, so the means are
        // weighted.
        scales_gradients_(options_.scales_gradients || options_.every == 1),
        anchor_(
            model().device().allocate(layout_of(model()).gradient_elements(), DataType::kFloat32)),
        trained_(section({0, layout_of(model()).trained_elements()})),
        statistics_(section({trained_.range.end, layout_of(model()).gradient_elements()})) {
    prepare_update(parts, model().gradients());
  }

  /// Combines the ranks' weights. `difference` holds the anchor minus this rank's weights.
  virtual void exchange() = 0;
  /// If this is false, evaluation and saving average the ranks' weights even after an exchange.
  virtual bool exchange_makes_weights_equal() const = 0;

  const SyncOptions& options() const { return options_; }
  const Section& trained() const { return trained_; }
  /// Frozen weights are the same on all ranks already, so these end before them.
  BufferView weights() const {
    return model().weights().slice({0, layout_of(model()).gradient_elements()});
  }
  BufferView anchor() const { return anchor_.view(); }
  BufferView difference() const { return model().gradients(); }

  /// Computes target -= factor x term over a section.
  static void subtract(const Section& section, BufferView target, double factor, BufferView term) {
    if (!section.subtract) return;
    const std::array slots{target.slice(section.range).data, term.slice(section.range).data};
    section.subtract({.slots = slots, .learning_rate = factor});
  }

  /// Averages `difference` over the ranks, and moves the anchor's trained weights `rate` of the way
  /// to the ranks' mean. Its running statistics always become the mean.
  void move_anchor(double rate) {
    weigh(difference());
    replicas().run({.kind = Collective::Kind::kAllreduce,
                    .buffer = difference().slice(trained_.range),
                    .op = ReduceOp::kAverage,
                    .compression = compression_});
    if (statistics_.subtract) replicas().allreduce(difference().slice(statistics_.range));
    subtract(trained_, anchor(), rate, difference());
    subtract(statistics_, anchor(), 1.0 / replicas().size(), difference());
  }

  /// Copies the anchor into this rank's weights, from element `begin` on.
  void adopt_anchor(std::int64_t begin) {
    const Range adopted{begin, anchor().elements};
    copy(anchor().slice(adopted), weights().slice(adopted));
  }

 private:
  Section section(Range range) const {
    if (range.empty()) return {range};
    const Shape shape{range.size()};
    return {range, model().device().compile(ops::SgdUpdate{{0, shape}, {1, shape}})};
  }

  void copy(BufferView from, BufferView to) const {
    model().device().copy(from, to, Queue::kCompute);
  }

  /// Multiplies `values` by this rank's weight in the means.
  void weigh(BufferView values) const {
    if (scales_gradients_ || options_.weight == 1) return;
    for (const Section* each : {&trained_, &statistics_})
      subtract(*each, values, 1 - options_.weight, values);
  }

  SyncOptions options_;
  Compression compression_;
  bool scales_gradients_;
  Buffer anchor_;
  Section trained_;
  Section statistics_;
  bool has_samples_ = true;
  /// While this is set, the rank's own weights are in the gradient arena.
  bool model_holds_mean_ = false;
};

/// At an exchange all ranks go on from the mean of their weights, or from an outer step towards it.
class LocalSteps final : public PeriodicExchange {
 public:
  explicit LocalSteps(const StrategyParts& parts) : PeriodicExchange(parts) {
    if (options().method != SyncOptions::Method::kMomentum) return;
    const Shape shape{trained().range.size()};
    velocity_ = model().device().allocate(shape[0], DataType::kFloat32);
    apply_momentum_ = model().device().compile(
        ops::SgdUpdate{{0, shape}, {1, shape}, {2, shape}, options().momentum});
  }

  std::vector<StateArena> state() const override {
    std::vector<StateArena> arenas = PeriodicExchange::state();
    if (apply_momentum_) arenas.push_back({"outer_momentum", velocity_.view()});
    return arenas;
  }

 private:
  void exchange() override {
    move_anchor(apply_momentum_ ? options().rate : 1);
    if (apply_momentum_) {
      // Nesterov's step is the plain step above, plus this look ahead along the new velocity.
      const std::array slots{anchor().data, difference().data, velocity_.view().data};
      apply_momentum_({.slots = slots, .learning_rate = options().rate * options().momentum});
    }
    adopt_anchor(0);
  }

  bool exchange_makes_weights_equal() const override { return true; }

  Buffer velocity_;
  Kernel apply_momentum_;
};

/// At an exchange each rank and the anchor move towards each other, and ranks keep their own
/// weights.
class ElasticAveraging final : public PeriodicExchange {
 public:
  explicit ElasticAveraging(const StrategyParts& parts) : PeriodicExchange(parts) {}

 private:
  void exchange() override {
    subtract(trained(), weights(), -options().rate / replicas().size(), difference());
    move_anchor(options().rate);
    adopt_anchor(trained().range.end);
  }

  bool exchange_makes_weights_equal() const override { return false; }
};

}  // namespace

std::unique_ptr<Strategy> make_local_steps(const StrategyParts& parts) {
  if (parts.options.sync.method == SyncOptions::Method::kElastic)
    return std::make_unique<ElasticAveraging>(parts);
  return std::make_unique<LocalSteps>(parts);
}

}  // namespace halay
