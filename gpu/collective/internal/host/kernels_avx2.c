#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#pragma GCC push_options
#pragma GCC target("avx2,f16c")

#define WIDTH 32
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define LOW_PAIRS 0, 8, 1, 8, 2, 8, 3, 8
#define HIGH_PAIRS 4, 8, 5, 8, 6, 8, 7, 8

// Converting from and to memory spares the shuffles that would share the conversions' pipes. A NaN passes the clamp.
static inline void add_clamped_halves(const char *a, const char *b, char *first, char *second, size_t at) {
    __m256 x = _mm256_cvtph_ps(_mm_loadu_si128((const void *)(a + at)));
    __m256 y = _mm256_cvtph_ps(_mm_loadu_si128((const void *)(b + at)));
    __m256 sum = _mm256_max_ps(_mm256_set1_ps(-65504), _mm256_min_ps(_mm256_set1_ps(65504), x + y));
    __m128i halves = _mm256_cvtps_ph(sum, _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128((void *)(first + at), halves);
    if (second) _mm_storeu_si128((void *)(second + at), halves);
}

#include "kernels_template.h"

INLINE __m128i add_eight(__m128i a, __m128i b) {
    return _mm256_cvtps_ph(_mm256_cvtph_ps(a) + _mm256_cvtph_ps(b), _MM_FROUND_TO_NEAREST_INT);
}

INLINE u32v add_halves(u32v a, u32v b) {
    __m256i x = (__m256i)a, y = (__m256i)b;
    return (u32v)_mm256_set_m128i(add_eight(_mm256_extracti128_si256(x, 1), _mm256_extracti128_si256(y, 1)),
                                  add_eight(_mm256_castsi256_si128(x), _mm256_castsi256_si128(y)));
}

#pragma GCC pop_options

const struct kernels *gpuctl_kernels_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") ? &kernel_set : NULL;
}
#else
const struct kernels *gpuctl_kernels_avx2(void) { return NULL; }
#endif
