/* What tvmflow needs of a device and TVM's RPC server doesn't offer. Each session loads it first. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../codegen/exported.h"

static TVMFFIByteArray text_of(const TVMFFIAny* value) {
  if (value->type_index == kTVMFFIRawStr) return (TVMFFIByteArray){value->v_c_str, strlen(value->v_c_str)};
  if (value->type_index == kTVMFFISmallStr) return (TVMFFIByteArray){value->v_bytes, value->small_str_len};
  return *(TVMFFIByteArray*)((char*)value->v_obj + sizeof(TVMFFIObject));
}

static int give_integer(int64_t value, TVMFFIAny* result) {
  *result = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = value};
  return 0;
}

/* TVM's Python server stops listening for good when a session's process ends with any other status. */
static void leave_quietly(int signal) { _exit(0); }

/* prepare(threads): a crashing kernel costs only its session, and kernels run on this many threads. */
EXPORTED(prepare) {
  static char spare_stack[1 << 16];
  const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
  struct sigaction action = {.sa_handler = leave_quietly, .sa_flags = SA_ONSTACK};
  char threads[24];
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) sigaction(crashes[i], &action, NULL);
  snprintf(threads, sizeof threads, "%d", (int)args[0].v_int64);
  setenv("TVM_NUM_THREADS", threads, 1);
  setenv("TVM_BIND_THREADS", "0", 1); /* As the runtime of a deployed model has it. */
  return 0;
}

/* processors(): how many the server may use. */
EXPORTED(processors) {
  cpu_set_t allowed;
  return give_integer(sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed), result);
}

/* read(path): a file's start, or nothing. TVM's own download finds the files of /proc empty. */
EXPORTED(read) {
  static char buffer[1 << 20];
  FILE* file = fopen(text_of(&args[0]).data, "rb");
  TVMFFIByteArray content = {buffer, file ? fread(buffer, 1, sizeof buffer, file) : 0};
  if (file) fclose(file);
  return TVMFFIBytesFromByteArray(&content, result);
}

/* call_next(module, size, arguments...): call its `main` with the next of several sets of `size` arguments. */
EXPORTED(call_next) {
  static TVMFFIAny module, kernel;
  static uint32_t calls;
  if (module.v_obj != args[0].v_obj) { /* A look-up takes as long as a small kernel, so the last one is kept. */
    TVMFFIObjectHandle find;
    TVMFFIByteArray finder = {"ffi.ModuleGetFunction", strlen("ffi.ModuleGetFunction")};
    TVMFFIAny query[] = {args[0], {.type_index = kTVMFFIRawStr, .v_c_str = "main"}, {.type_index = kTVMFFIBool}};
    kernel = (TVMFFIAny){0};
    if (TVMFFIFunctionGetGlobal(&finder, &find) || TVMFFIFunctionCall(find, query, 3, &kernel)) return -1;
    module = args[0]; /* The kernel is never released, and keeps the module and its address in use. */
  }
  int32_t size = (int32_t)args[1].v_int64;
  return TVMFFIFunctionCall(kernel.v_obj, (TVMFFIAny*)args + 2 + size * (calls++ % ((count - 2) / size)), size, result);
}

static FILE* marks;
static char* marks_text;
static size_t marks_size;

/* The virtual machine calls this around each function, with its name second and whether it starts third. */
static int mark(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  static struct timespec start;
  struct timespec now;
  TVMFFIByteArray name = text_of(&args[1]);
  clock_gettime(CLOCK_MONOTONIC, args[2].v_int64 ? &start : &now);
  if (!args[2].v_int64 && strncmp(name.data, "vm.builtin.", strlen("vm.builtin.")) != 0) {
    long long nanoseconds = (now.tv_sec - start.tv_sec) * 1000000000LL + now.tv_nsec - start.tv_nsec;
    fprintf(marks, "%.*s %lld\n", (int)name.size, name.data, nanoseconds);
  }
  return give_integer(0, result);
}

static int make_mark(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  *result = (TVMFFIAny){.type_index = kTVMFFIFunction};
  return TVMFFIFunctionCreate(NULL, mark, NULL, (TVMFFIObjectHandle*)&result->v_obj);
}

/* offer_instrument(name): a virtual machine's set_instrument(name) then times its kernels. */
EXPORTED(offer_instrument) {
  TVMFFIByteArray name = text_of(&args[0]);
  TVMFFIObjectHandle factory;
  if (!marks) marks = open_memstream(&marks_text, &marks_size);
  if (TVMFFIFunctionCreate(NULL, make_mark, NULL, &factory)) return -1;
  return TVMFFIFunctionSetGlobal(&name, factory, 1);
}

/* take_marks(): a line for each kernel that has run since the last call, with its nanoseconds. */
EXPORTED(take_marks) {
  fflush(marks);
  TVMFFIByteArray content = {marks_text, marks_size};
  int status = TVMFFIBytesFromByteArray(&content, result);
  rewind(marks);
  return status;
}
