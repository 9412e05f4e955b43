#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <vector>

#include "halay/device/device.h"

// The local optimizers have PyTorch's formulas and defaults, except that RMSprop's decay is 0.9.
namespace halay {

/// These are flat arenas of one size. `state` has one for each of the optimizer's state names, and
/// starts as zeros.
struct UpdateOperands {
  ops::Operand weights;
  ops::Operand gradients;
  ops::Operands state;
  /// This is present only if gradients are clipped and the rule has `kScalesGradients`. It is one
  /// value, by which the kernel must multiply the gradients that it reads.
  ops::Operand gradient_factor;
  /// This is false for weights that weight decay must spare, such as a transformer's biases.
  bool decays = true;
};

/// A local optimizer is any struct with a `kName`, a rate `lr` and these two functions. Its kernel
/// makes one update, with `Frame::learning_rate` and `Frame::step`, and must give the same bits on
/// every rank. State is saved in checkpoints under its names.
///
/// A rule is compiled once, for the whole arenas, and reads gradients that are already clipped.
/// Three optional members change that. With `kScalesGradients` set to true, it applies
/// `gradient_factor` itself, which saves a pass. If `has_weight_decay()` returns true, it is
/// compiled for each run of neighbouring tensors that agree in `decays`. With `kElementwise` set to
/// true, it promises to treat each element on its own, and can then be compiled for a rank's
/// shards.
template <class T>
concept UpdateRule = requires(const T rule, Device& device, const UpdateOperands operands) {
  std::string(T::kName);
  static_cast<double>(rule.lr);
  { rule.state_names() } -> std::same_as<std::vector<std::string>>;
  { rule.compile(device, operands) } -> std::same_as<Kernel>;
};

struct Sgd {
  static constexpr std::string_view kName = "sgd";
  static constexpr bool kScalesGradients = true;
  static constexpr bool kElementwise = true;
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;

  std::vector<std::string> state_names() const;
  bool has_weight_decay() const { return weight_decay != 0; }
  Kernel compile(Device& device, const UpdateOperands& operands) const;
};

struct RmsProp {
  static constexpr std::string_view kName = "rmsprop";
  static constexpr bool kScalesGradients = true;
  static constexpr bool kElementwise = true;
  double lr = 1e-2;
  double momentum = 0;
  double weight_decay = 0;
  double decay = 0.9;
  double epsilon = 1e-8;

  std::vector<std::string> state_names() const;
  bool has_weight_decay() const { return weight_decay != 0; }
  Kernel compile(Device& device, const UpdateOperands& operands) const;
};

struct Adam {
  static constexpr std::string_view kName = "adam";
  static constexpr bool kScalesGradients = true;
  static constexpr bool kElementwise = true;
  double lr = 1e-3;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  static std::vector<std::string> state_names();
  bool has_weight_decay() const { return weight_decay != 0; }
  Kernel compile(Device& device, const UpdateOperands& operands) const;
};

/// Adam, with weight decay kept out of the gradient's averages.
struct AdamW {
  static constexpr std::string_view kName = "adamw";
  static constexpr bool kScalesGradients = true;
  static constexpr bool kElementwise = true;
  double lr = 1e-3;
  double weight_decay = 1e-2;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  static std::vector<std::string> state_names() { return Adam::state_names(); }
  bool has_weight_decay() const { return weight_decay != 0; }
  Kernel compile(Device& device, const UpdateOperands& operands) const;
};

/// Holds any UpdateRule.
struct Optimizer {
  template <UpdateRule T>
  Optimizer(const T& rule)  // NOLINT(google-explicit-constructor): any rule is an Optimizer
      : name(T::kName),
        learning_rate(rule.lr),
        state_names(rule.state_names()),
        compile([rule](Device& device, const UpdateOperands& operands) {
          return rule.compile(device, operands);
        }) {
    // A rule that replaces a built-in rule's kernel inherits promises that it may not keep.
    if constexpr (!replaces_kernel<T, Sgd>() && !replaces_kernel<T, RmsProp>() &&
                  !replaces_kernel<T, Adam>() && !replaces_kernel<T, AdamW>()) {
      if constexpr (requires { T::kScalesGradients; }) scales_gradients = T::kScalesGradients;
      if constexpr (requires { rule.has_weight_decay(); })
        has_weight_decay = rule.has_weight_decay();
      if constexpr (requires { T::kElementwise; }) is_elementwise = T::kElementwise;
    }
  }

  std::string name;
  double learning_rate;
  std::vector<std::string> state_names;
  std::function<Kernel(Device&, const UpdateOperands&)> compile;
  bool scales_gradients = false;
  bool has_weight_decay = false;
  bool is_elementwise = false;

 private:
  template <class T, class Base>
  static constexpr bool replaces_kernel() {
    constexpr bool kInherits = requires {
      requires std::same_as<decltype(&T::compile), decltype(&Base::compile)>;
    };
    return std::derived_from<T, Base> && !kInherits;
  }
};

}  // namespace halay
