#pragma once

#include <array>
#include <csignal>

namespace halay {

/// Remembers the handlers of the stop signals, and puts them back at the end of its life.
class SavedSignalHandlers {
 public:
  SavedSignalHandlers() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &saved_[i]);
  }
  SavedSignalHandlers(const SavedSignalHandlers&) = delete;
  SavedSignalHandlers& operator=(const SavedSignalHandlers&) = delete;

  ~SavedSignalHandlers() {
    for (std::size_t i = 0; restores_ && i < kSignals.size(); ++i)
      sigaction(kSignals[i], &saved_[i], nullptr);
  }

  /// Leaves the handlers as they are then.
  void release() { restores_ = false; }

 private:
  static constexpr std::array kSignals{SIGUSR1, SIGTERM, SIGINT};

  std::array<struct sigaction, kSignals.size()> saved_{};
  bool restores_ = true;
};

}  // namespace halay
