// Prints the float32 multiply-adds a second that the threads reach together, from registers alone: peak THREADS
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 12 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 20 };
#endif
enum { STEPS = 10000000, TRIES = 20 };
typedef float vector __attribute__((vector_size(4 * LANES)));

// Volatile, so that the compiler can neither work the sums out nor drop them.
static volatile float factor = 0.5f;

// Independent chains hide the latency of each instruction.
static void *work(void *unused) {
    vector sums[CHAINS], zero = {0}, half = zero + factor;
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = zero + factor;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 20
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * half + half;
    }
    for (int chain = 0; chain < CHAINS; chain++) zero += sums[chain];
    volatile vector kept = zero;
    (void)kept;
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char **arguments) {
    int threads = count == 2 ? atoi(arguments[1]) : 0;
    if (threads < 1) return 2;
    pthread_t ids[threads];
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = now();
        for (int i = 0; i < threads; i++)
            if (pthread_create(&ids[i], NULL, work, NULL)) return 1;
        for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
        double rate = (double)threads * STEPS * CHAINS * LANES / (now() - start);
        if (rate > best) best = rate;
    }
    printf("%.0f\n", best);
}
