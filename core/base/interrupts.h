#pragma once

namespace halay {

/// For a handler of SIGINT. The first tells the user that the job is saving. Returns whether this
/// one comes a while after that, and so asks to end at once.
bool note_interrupt();

}  // namespace halay
