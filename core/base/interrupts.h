#pragma once

namespace halay {

/// Call this from a SIGINT handler. The first call tells the user that the job is saving. Returns
/// whether this is a separate, later interrupt, which asks to exit at once.
bool note_interrupt();

}  // namespace halay
