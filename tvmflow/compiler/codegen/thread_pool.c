/* The thread pool that each CPU library carries. The loader lends it threads, in runtime/thread_pool.py.
 *
 * A parallel loop is cut into pieces, and each thread is dealt a run of them. A thread that has finished its
 * own takes those that the others haven't begun. So a call waits for a slow thread only within one piece.
 *
 * It starts no thread itself, since pthread_create would tie the library to the build machine's C library.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

#include "exported.h"

enum { MOST_THREADS = 1024, PAUSES = 1000 };

/* As in TVM's c_backend_api.h. */
typedef struct { void* sync_handle; int32_t num_task; } TVMParallelGroupEnv;
typedef int (*FTVMParallelLambda)(int task_id, TVMParallelGroupEnv* group, void* data);

/* Generated code starts its parallel loops through this pointer. */
__attribute__((weak, visibility("default"))) void* __TVMBackendParallelLaunch;

/* A thread's pieces that nobody has begun: the first in the low half, and the end in the high half. */
static struct { _Alignas(128) _Atomic uint32_t span; } dealt[MOST_THREADS];

/* It stays the same while any piece is unfinished, so a thread takes a piece first and reads this then. */
static _Alignas(128) struct {
  FTVMParallelLambda body;
  void* data;
  TVMParallelGroupEnv group;
  atomic_int unfinished, failed;
} loop;

static _Alignas(128) atomic_int threads, yields, sleepers;
static _Alignas(128) atomic_int is_running;
static pthread_mutex_t lock;
static pthread_cond_t dealing, resizing;

static int is_empty(uint32_t span) { return (span & 0xffff) == span >> 16; }

/* The owner takes from the front and the others from the back, which keeps neighbours in one cache. */
static int take(int owner, int is_own) {
  uint32_t span = dealt[owner].span;
  while (!is_empty(span))
    if (atomic_compare_exchange_weak(&dealt[owner].span, &span, is_own ? span + 1 : span - 0x10000))
      return is_own ? span & 0xffff : (span >> 16) - 1;
  return -1;
}

static void work(int own) {
  int all = threads;
  for (int step = 0; step < all; step++) {
    int done = 0;
    for (int piece; (piece = take((own + step) % all, step == 0)) >= 0; done++)
      if (loop.body(piece, &loop.group, loop.data)) loop.failed = 1;
    if (done ? atomic_fetch_sub(&loop.unfinished, done) == done : !loop.unfinished) return;
  }
}

/* The next loop usually follows within microseconds. After that, other processes may need the core. */
static void wait_briefly(int64_t waits) {
  if (waits >= PAUSES) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void wake(pthread_cond_t* condition) {
  pthread_mutex_lock(&lock);
  pthread_cond_broadcast(condition);
  pthread_mutex_unlock(&lock);
}

static int launch(FTVMParallelLambda body, void* data, int unused) {
  int all = threads;
  if (all < 2 || atomic_exchange(&is_running, 1)) return body(0, &(TVMParallelGroupEnv){0, 1}, data);
  loop.body = body, loop.data = data, loop.group.num_task = all * PIECES;
  atomic_store_explicit(&loop.failed, 0, memory_order_relaxed);
  atomic_store_explicit(&loop.unfinished, all * PIECES, memory_order_relaxed);
  for (uint32_t thread = all; thread--;) {
    uint32_t first = thread * PIECES;
    atomic_store_explicit(&dealt[thread].span, (first + PIECES) << 16 | first, memory_order_release);
  }
  atomic_thread_fence(memory_order_seq_cst);
  if (sleepers) wake(&dealing);
  work(0);
  for (int64_t waits = 0; loop.unfinished; waits++) wait_briefly(waits);
  int failed = loop.failed;
  atomic_store_explicit(&is_running, 0, memory_order_release);
  if (failed) TVMFFIErrorSetRaisedFromCStr("RuntimeError", "A kernel's thread failed. Memory may have run out.");
  return -failed;
}

/* serve(number): the calling thread works for the pool, and never returns. A loop's caller is number 0. */
EXPORTED(tvmflow_pool_serve) {
  for (int own = args[0].v_int64;; work(own)) {
    for (int64_t waits = 0; is_empty(dealt[own].span) && waits - PAUSES < yields; waits++) wait_briefly(waits);
    if (!is_empty(dealt[own].span)) continue;
    pthread_mutex_lock(&lock);
    while (own >= threads) pthread_cond_wait(&resizing, &lock);
    sleepers++;
    if (is_empty(dealt[own].span)) pthread_cond_wait(&dealing, &lock);
    sleepers--;
    pthread_mutex_unlock(&lock);
  }
}

/* reset(yields): call it first, and again in a forked child. It gives what `join` takes. */
EXPORTED(tvmflow_pool_reset) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  dealing = resizing = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  threads = sleepers = is_running = 0;
  yields = args[0].v_int64;
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = (intptr_t)launch};
  return 0;
}

/* resize(threads): for the loops that follow. */
EXPORTED(tvmflow_pool_resize) {
  threads = args[0].v_int64 < MOST_THREADS ? args[0].v_int64 : MOST_THREADS;
  wake(&resizing);
  return 0;
}

/* join(pool): this library's loops run on that pool from now on, so that a process needs only one. */
EXPORTED(tvmflow_pool_join) {
  __TVMBackendParallelLaunch = (void*)(intptr_t)args[0].v_int64;
  return 0;
}
