/* The vector type of the instruction set being compiled for, and CPU detection. */
#include <math.h>
#include <stddef.h>
#include <string.h>

#if defined(__FAST_MATH__) || defined(_M_FP_FAST)
#error "fastreg needs IEEE arithmetic: build it without fast math."
#endif

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#elif defined(__GNUC__)
#define LANES 2
#else
#define LANES 1
#endif

#if defined(__GNUC__)
typedef double vec __attribute__((vector_size(8 * LANES)));
#define prefetch(address) __builtin_prefetch(address, 0, 2)
#else
typedef double vec;
#define prefetch(address) ((void)0)
#endif

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

static inline vec load(const double *p) { vec v; memcpy(&v, p, sizeof v); return v; }
static inline void store(double *p, vec v) { memcpy(p, &v, sizeof v); }
static inline double lane(vec v, int i) { double x[LANES]; store(x, v); return x[i]; }

/* load_some and store_some touch the first min(n, LANES) values; other lanes read as 0.
   zip interleaves the first (h = 0) or second halves of two vectors. */
#if LANES == 8
#include <immintrin.h>
#define FIRST(n) ((__mmask8)((n) >= 8 ? 255 : (1u << (n)) - 1))
#define splat _mm512_set1_pd
#define multiply_add _mm512_fmadd_pd
#define larger _mm512_max_pd
#define smaller _mm512_min_pd
#define lane_sum _mm512_reduce_add_pd
#define zip(a, b, h) _mm512_permutex2var_pd(a, _mm512_set_epi64(11, 3, 10, 2, 9, 1, 8, 0) + 4 * (h), b)
#define load_some(p, n) _mm512_maskz_loadu_pd(FIRST(n), p)
#define store_some(p, v, n) _mm512_mask_storeu_pd(p, FIRST(n), v)
#else
#define EACH_LANE(value) double x[LANES]; for (int i = 0; i < LANES; i++) x[i] = (value); return load(x)
#if LANES == 4
#include <immintrin.h>
#define splat _mm256_set1_pd
#define multiply_add _mm256_fmadd_pd
#define larger _mm256_max_pd
#define smaller _mm256_min_pd
static inline vec zip(vec a, vec b, int h) {
    vec even = _mm256_unpacklo_pd(a, b), odd = _mm256_unpackhi_pd(a, b);
    return h ? _mm256_permute2f128_pd(even, odd, 0x31) : _mm256_permute2f128_pd(even, odd, 0x20);
}
#else
static inline vec zip(vec a, vec b, int h) { EACH_LANE(lane(i ? b : a, h)); }
static inline vec splat(double a) { EACH_LANE(a); }
static inline vec larger(vec a, vec b) { EACH_LANE(lane(a, i) > lane(b, i) ? lane(a, i) : lane(b, i)); }
static inline vec smaller(vec a, vec b) { return -larger(-a, -b); }
static inline vec multiply_add(vec a, vec b, vec c) {
    if (!HAS_FMA) return a * b + c;
    EACH_LANE(fma(lane(a, i), lane(b, i), lane(c, i)));
}
#endif
static inline double lane_sum(vec v) { double s = lane(v, 0); for (int i = 1; i < LANES; i++) s += lane(v, i); return s; }
static inline vec load_some(const double *p, ptrdiff_t n) {
    if (n >= LANES) return load(p);
    vec v = splat(0);
#if LANES > 1
    for (int i = 0; i < LANES - 1; i++) if (i < n) v[i] = p[i];
#endif
    return v;
}
static inline void store_some(double *p, vec v, ptrdiff_t n) {
    if (n >= LANES) store(p, v);
    else for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = lane(v, i);
}
#endif

/* load_floats converts one vector's worth of float32 to float64. */
#if LANES == 8
#define load_floats(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
#elif LANES == 4
#define load_floats(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
#else
static inline vec load_floats(const float *p) { EACH_LANE(p[i]); }
#endif

/* where_less(a, b, x, y) is a < b ? x : y in each lane. power_of_two takes -1022 to 1023. */
#if defined(__GNUC__)
typedef long long bits __attribute__((vector_size(8 * LANES)));
static inline vec where_less(vec a, vec b, vec x, vec y) {
    bits less = (bits)(a < b);
    return (vec)((less & (bits)x) | (~less & (bits)y));
}
static inline vec power_of_two(vec k) { return (vec)((bits)(k + (0x1p52 + 1023)) << 52); }
#else
#define where_less(a, b, x, y) ((a) < (b) ? (x) : (y))
#define power_of_two exp2
#endif

/* nonzero_lanes has a bit for each lane that is not zero; lowest_bit finds the first set. */
#if LANES == 8
#define nonzero_lanes(v) _mm512_cmp_pd_mask(v, splat(0), _CMP_NEQ_UQ)
#elif LANES == 4
#define nonzero_lanes(v) _mm256_movemask_pd(_mm256_cmp_pd(v, splat(0), _CMP_NEQ_UQ))
#else
#define nonzero_lanes(v) ((lane(v, 0) != 0) | (lane(v, LANES - 1) != 0) << (LANES - 1))
#endif
#if defined(__GNUC__)
#define lowest_bit __builtin_ctzll
#else
static inline int lowest_bit(unsigned long long x) { int i = 0; while (!(x >> i & 1)) i++; return i; }
#endif

/* ones_at_bits has a one in each lane whose bit is set, and else a zero. */
#if LANES == 8
#define ones_at_bits(x) _mm512_maskz_mov_pd((__mmask8)(x), splat(1))
#elif defined(__GNUC__)
static inline vec ones_at_bits(unsigned long long x) {
    bits own;
    for (int i = 0; i < LANES; i++) own[i] = 1 << i;
    return (vec)((bits)((own & (long long)x) == own) & (bits)splat(1));
}
#else
#define ones_at_bits(x) ((double)((x) & 1))
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define RUNS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define RUNS_AVX512 (RUNS_AVX2 && __builtin_cpu_supports("avx512f") \
    && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#else
#define RUNS_AVX2 0
#define RUNS_AVX512 0
#endif
