#define WIDTH 16
#define EVEN_LANES 0, 2, 4, 6
#define LOW_PAIRS 0, 4, 1, 4
#define HIGH_PAIRS 2, 4, 3, 4
#include "kernels_template.h"

enum { EXPONENT_GAP = (127 - 15) << 23, SMALLEST_NORMAL = (127 - 14) << 23, OVERFLOW = (127 + 16) << 23 };

// Widens the float16 in each lane's lower half.
INLINE f32v widen(u32v half) {
    i32v magnitude = (i32v)(half & 0x7fff);
    u32v normal = (u32v)(magnitude << 13) + EXPONENT_GAP;
    u32v subnormal = (u32v)(__builtin_convertvector(magnitude, f32v) * 0x1p-24f);
    u32v special = (u32v)(magnitude >= 0x7c00) & 0x7f800000;
    return (f32v)(choose((u32v)(magnitude < 0x400), subnormal, normal) | special | (half & 0x8000) << 16);
}

INLINE u32v narrow(f32v v) {
    u32v magnitude = (u32v)v & 0x7fffffff;
    u32v normal = (magnitude - EXPONENT_GAP + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Next to 0.5 floats are 2^-24 apart, as subnormal halves are, so the addition rounds for us.
    u32v subnormal = (u32v)((f32v)magnitude + 0.5f) & 0x7ff;
    u32v special = 0x7c00 | ((u32v)((i32v)magnitude > 0x7f800000) & 0x200);
    u32v finite = choose((u32v)((i32v)magnitude < SMALLEST_NORMAL), subnormal, normal);
    return choose((u32v)((i32v)magnitude >= OVERFLOW), special, finite) | ((u32v)v >> 16 & 0x8000);
}

INLINE u32v add_halves(u32v a, u32v b) {
    return narrow(widen(a) + widen(b)) | narrow(widen(a >> 16) + widen(b >> 16)) << 16;
}

const struct kernels *gpuctl_kernels_portable(void) { return &kernel_set; }
