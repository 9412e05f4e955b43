#pragma once

/// Marks a function that runs on the host and on a GPU.
#ifdef __CUDACC__
#define HALAY_PORTABLE __host__ __device__
#else
#define HALAY_PORTABLE
#endif
