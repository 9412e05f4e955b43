#pragma once

namespace halay {

/// From now on SIGUSR1, SIGTERM and a first Ctrl-C do not end this process; they set
/// `stop_requested`, after which the program is to save and stop. Ctrl-C tells the user so.
void catch_stop_signals();

/// Makes the same signals end the process at once with status 75. That suits the time before
/// `catch_stop_signals`, in which reading may take long and there is nothing to save.
void exit_on_stop_signals();

/// Returns whether this rank has had such a signal. Other ranks see it at another step, or never,
/// so they must agree before they stop.
bool stop_requested();

/// Sets `stop_requested`, as a signal would.
void request_stop();

/// Clears `stop_requested`, for a program that goes on after a stop and trains again.
void clear_stop_request();

}  // namespace halay
