#pragma once

// The collectives alone, for programs that link halay::collectives. docs/collectives.md is the
// guide.

#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/session.h"
