// Precompiled, and included before every program.
#include <stan/model/model_header.hpp>

// By default glibc returns a gradient's large temporaries to the kernel, and faults them in again for the
// next one. Keeping them saved about a sixth of a gradient's time at 100,000 rows.
#ifdef __GLIBC__
#include <malloc.h>
static const int sandwich_stan_keeps_memory =
    mallopt(M_MMAP_THRESHOLD, 32 << 20) + mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
