#pragma once

namespace halay {

/// Call this from a SIGINT handler. The first call tells the user that the job is saving. Returns
/// whether this is a separate, later interrupt, which asks to exit at once.
bool note_interrupt();

/// Makes the next interrupt count as a first one again. Returns whether there had been any.
bool forget_interrupts();

}  // namespace halay
