#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")

#define WIDTH 64
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define LOW_PAIRS 0, 16, 1, 16, 2, 16, 3, 16, 4, 16, 5, 16, 6, 16, 7, 16
#define HIGH_PAIRS 8, 16, 9, 16, 10, 16, 11, 16, 12, 16, 13, 16, 14, 16, 15, 16

// Conversions bound a float16 sum, so nothing else may use their pipes: memory is read
// and written half a line at a time, and the addition is a multiply-add. A NaN passes the clamp.
static inline void add_clamped_halves(const char *a, const char *b, char *first, char *second, size_t at) {
    __m512 x = _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(a + at)));
    __m512 y = _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(b + at)));
    __m512 sum = _mm512_fmadd_round_ps(x, _mm512_set1_ps(1), y, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    sum = _mm512_max_ps(_mm512_set1_ps(-65504), _mm512_min_ps(_mm512_set1_ps(65504), sum));
    __m256i halves = _mm512_cvtps_ph(sum, _MM_FROUND_TO_NEAREST_INT);
    _mm256_storeu_si256((void *)(first + at), halves);
    if (second) _mm256_storeu_si256((void *)(second + at), halves);
}

#include "kernels_template.h"

INLINE __m256i add_sixteen(__m256i a, __m256i b) {
    return _mm512_cvtps_ph(_mm512_cvtph_ps(a) + _mm512_cvtph_ps(b), _MM_FROUND_TO_NEAREST_INT);
}

INLINE u32v add_halves(u32v a, u32v b) {
    __m512i x = (__m512i)a, y = (__m512i)b;
    __m256i low = add_sixteen(_mm512_castsi512_si256(x), _mm512_castsi512_si256(y));
    __m256i high = add_sixteen(_mm512_extracti64x4_epi64(x, 1), _mm512_extracti64x4_epi64(y, 1));
    return (u32v)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

#pragma GCC pop_options

const struct kernels *gpuctl_kernels_avx512(void) {
    bool usable = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return usable ? &kernel_set : NULL;
}
#else
const struct kernels *gpuctl_kernels_avx512(void) { return NULL; }
#endif
