#pragma once

// Include this header to use only the collectives, and link halay::collectives. docs/collectives.md
// is the guide.

#include "halay/base/errors.h"
#include "halay/comm/agreement.h"
#include "halay/session.h"
