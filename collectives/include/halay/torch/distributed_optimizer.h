#pragma once

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "halay/torch/gradient_bucket.h"

namespace halay::libtorch {

/// Makes `backward()` return with the gradients of an optimizer's parameters averaged over the
/// ranks. Each bucket of gradients travels while backward computes the next. All ranks must call
/// `backward()` equally often, and each call must reach at least one of the parameters.
class DistributedOptimizer {
 public:
  /// While this object lives, `backward()` only accumulates on its rank.
  class [[nodiscard]] LocalPasses {
   public:
    explicit LocalPasses(bool& is_local)
        : is_local_(is_local), before_(std::exchange(is_local, true)) {}
    LocalPasses(const LocalPasses&) = delete;
    LocalPasses& operator=(const LocalPasses&) = delete;
    ~LocalPasses() { is_local_ = before_; }

   private:
    bool& is_local_;
    bool before_;
  };

  static constexpr std::int64_t kBucketBytes = 1 << 20;

  /// Gives all ranks rank 0's parameters. `group` and `optimizer` must outlive this object.
  /// Collective.
  DistributedOptimizer(Communicator& group, torch::optim::Optimizer& optimizer,
                       std::int64_t bucket_bytes = kBucketBytes)
      : group_(group.split(0, group.rank())), optimizer_(optimizer), bucket_bytes_(bucket_bytes) {
    broadcast(*group_, parameters());
    watch();
  }
  DistributedOptimizer(const DistributedOptimizer&) = delete;
  DistributedOptimizer& operator=(const DistributedOptimizer&) = delete;
  ~DistributedOptimizer() {
    group_->abandon();
    unwatch();
  }

  /// Updates the parameters. It first reduces the gradients, unless the last `backward()` has.
  /// Collective.
  void step() {
    if (is_in_backward_) throw Error("a backward pass has failed, so the ranks' gradients differ");
    // A parameter that was added or unfrozen since the last step has no hook yet.
    if (!watches_all_trained()) watch();
    if (!is_reduced_) finish_round();
    optimizer_.step();
    is_reduced_ = false;
  }

  void zero_grad(bool set_to_none = true) { optimizer_.zero_grad(set_to_none); }

  /// The next `backward()` after the guard has ended, or else `step`, reduces what has accumulated.
  LocalPasses no_sync() { return LocalPasses(is_local_); }

 private:
  struct Hook {
    /// Autograd keeps a parameter's accumulator, and so its hook, only while something refers to
    /// it.
    decltype(torch::autograd::impl::grad_accumulator(torch::Tensor())) accumulator;
    std::uintptr_t key = 0;
  };

  std::vector<torch::Tensor> parameters() const {
    std::vector<torch::Tensor> all;
    for (const auto& group : optimizer_.param_groups())
      all.insert(all.end(), group.params().begin(), group.params().end());
    return all;
  }

  /// Returns them in the order in which backward usually finishes their gradients.
  std::vector<torch::Tensor> trained_parameters() const {
    std::vector<torch::Tensor> trained = parameters();
    std::erase_if(trained, [](const torch::Tensor& each) { return !each.requires_grad(); });
    return {trained.rbegin(), trained.rend()};
  }

  bool watches_all_trained() const {
    const std::vector<torch::Tensor> trained = trained_parameters();
    return std::equal(trained.begin(), trained.end(), watched_.begin(), watched_.end(),
                      [](const auto& left, const auto& right) { return left.is_same(right); });
  }

  void watch() {
    unwatch();
    watched_ = trained_parameters();
    if (group_->size() == 1) return;
    std::vector<torch::Tensor> members;
    std::int64_t bytes = 0;
    for (std::size_t index = 0; index < watched_.size(); ++index) {
      add_hook(watched_[index], buckets_.size());
      members.push_back(watched_[index]);
      bytes += static_cast<std::int64_t>(watched_[index].nbytes());
      if (bytes >= bucket_bytes_ || index + 1 == watched_.size() ||
          watched_[index + 1].scalar_type() != watched_[index].scalar_type()) {
        buckets_.emplace_back(*group_, std::exchange(members, {}));
        bytes = 0;
      }
    }
    ready_.assign(buckets_.size(), 0);
  }

  void add_hook(const torch::Tensor& parameter, std::size_t bucket) {
    using torch::autograd::variable_list;
    Hook& hook = hooks_.emplace_back(Hook{torch::autograd::impl::grad_accumulator(parameter)});
    hook.key =
        hook.accumulator->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
            [this, bucket](const variable_list& outputs, const variable_list& /*inputs*/) {
              note_gradient(bucket);
              return outputs;
            }));
  }

  void unwatch() {
    for (const Hook& hook : hooks_) hook.accumulator->del_post_hook(hook.key);
    hooks_.clear();
    buckets_.clear();
    is_reduced_ = false;
  }

  void note_gradient(std::size_t bucket) {
    const std::lock_guard lock(mutex_);  // Autograd has one thread for each device.
    is_reduced_ = false;
    if (is_local_) return;
    const int pass = torch::autograd::get_current_graph_task_id();
    if (!std::exchange(is_in_backward_, true)) {
      pass_ = pass;
      torch::autograd::Engine::get_default_engine().queue_callback([this] { finish_round(); });
    }
    if (pass != pass_)
      throw Error(
          "a backward pass began before the last had ended; a failed or nested one needs "
          "no_sync()");
    ++ready_[bucket];
    // Ranks match the buckets by their order, so one that is ready may have to wait its turn.
    while (started_ < buckets_.size() && ready_[started_] == buckets_[started_].parameters().size())
      buckets_[started_++].start(*group_);
  }

  /// A parameter that only some ranks have used is reduced, and one that none has keeps no
  /// gradient.
  void finish_round() {
    std::vector<std::uint8_t> is_used;
    for (const torch::Tensor& parameter : watched_) is_used.push_back(parameter.grad().defined());
    while (started_ < buckets_.size()) buckets_[started_++].start(*group_);
    is_used.insert(is_used.end(), {is_in_backward_, !is_in_backward_});
    group_->allreduce(view_of(is_used), ReduceOp::kMax);
    std::span<const std::uint8_t> rest = is_used;
    for (GradientBucket& bucket : buckets_) {
      bucket.finish(rest);
      rest = rest.subspan(bucket.parameters().size());
    }
    ready_.assign(buckets_.size(), 0);
    started_ = 0;
    is_in_backward_ = false;
    is_reduced_ = true;
    // Clipping between backward and the step would have changed only some ranks' averages.
    if (is_used[watched_.size()] != 0 && is_used.back() != 0)
      throw Error("on some ranks, backward has reached none of the optimizer's parameters");
  }

  /// A group of its own keeps the buckets apart from the program's other collectives.
  std::unique_ptr<Communicator> group_;
  torch::optim::Optimizer& optimizer_;
  std::int64_t bucket_bytes_;
  std::vector<torch::Tensor> watched_;
  std::vector<Hook> hooks_;
  std::vector<GradientBucket> buckets_;

  std::mutex mutex_;
  /// How many of each bucket's gradients the running backward pass has finished.
  std::vector<std::size_t> ready_;
  std::size_t started_ = 0;
  int pass_ = -1;
  bool is_in_backward_ = false;
  bool is_local_ = false;
  bool is_reduced_ = false;
};

}  // namespace halay::libtorch
