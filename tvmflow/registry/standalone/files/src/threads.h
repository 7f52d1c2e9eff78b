/* The threads that kernels run on. The pool that the first library carries serves the whole process. */

enum { IDLE_YIELDS = 10000, SHARE_ALL_CORES = -3 };

static struct { TVMFFIAny address, resize, serve; int started, size; } pool;

static int usable_processors(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}

static TVMFFIAny held_for_ever(TVMFFIAny object) { return tvm.hold(object.v_obj), object; }

static void join_pool(TVMFFIAny library) {
  if (!pool.started) {
    held_for_ever(library);
    pool.address = CALL(function_of(library, "tvmflow_pool_reset"), number(IDLE_YIELDS));
    pool.resize = held_for_ever(function_of(library, "tvmflow_pool_resize"));
    pool.serve = held_for_ever(function_of(library, "tvmflow_pool_serve"));
    pool.started = pool.size = 1;
  }
  CALL(function_of(library, "tvmflow_pool_join"), pool.address);
}

static void* serve_pool(void* own) {
  TVMFFIAny argument = number((intptr_t)own), result = {0};
  tvm.call(pool.serve.v_obj, &argument, 1, &result);
  return NULL;
}

/* TVM's own pool belongs to the calling thread, and by default it pins that thread to a core. */
static void configure_tvms_pool(int threads) {
  static _Thread_local int configured;
  cpu_set_t allowed;
  if (configured == threads || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  TVMFFIAny* processors = taken(CPU_SETSIZE * sizeof *processors);
  int count = 0;
  for (int n = 0; n < CPU_SETSIZE; n++) {
    if (!CPU_ISSET(n, &allowed)) continue;
    char* name = taken(12);
    sprintf(name, "%d", n);
    processors[count++] = text(name);
  }
  TVMFFIAny listed = call(global("ffi.Array"), count, processors);
  CALL(global("runtime.config_threadpool"), number(SHARE_ALL_CORES), number(threads), listed);
  configured = threads;
}

static void use_threads(int threads, int pool_kind) {
  if (pool_kind == TVMS_POOL) configure_tvms_pool(threads);
  if (pool_kind != OWN_POOL || threads == pool.size) return;
  CALL(pool.resize, number(threads));
  pool.size = threads;
  /* If the system refuses a thread, the others take over its share. */
  for (pthread_t thread; pool.started < threads; pool.started++)
    if (!pthread_create(&thread, NULL, serve_pool, (void*)(intptr_t)pool.started)) pthread_detach(thread);
}
