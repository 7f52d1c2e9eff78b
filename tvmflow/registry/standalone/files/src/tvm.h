/* Calling TVM's runtime. It is opened at run time, so that the folder can lie anywhere. */
#include "tvm/ffi/c_api.h"

enum { POOLED = 2 }; /* The allocator of TVM's virtual machine that keeps its buffers between calls. */

static struct {
  __typeof__(TVMFFIFunctionGetGlobal)* get_global;
  __typeof__(TVMFFIFunctionCall)* call;
  __typeof__(TVMFFIErrorMoveFromRaised)* take_error;
  __typeof__(TVMFFIObjectIncRef)* hold;
  __typeof__(TVMFFIObjectDecRef)* release;
  __typeof__(TVMFFIDataTypeFromString)* dtype;
  char version[64];
} tvm;

static void* open_library(const char* folder, const char* name) {
  void* library = dlopen(joined(folder, name), RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    fail("TVM's runtime doesn't load: %s. Install what it needs, or add that to LD_LIBRARY_PATH.", dlerror());
  return library;
}

/* A process has one copy of the runtime, which is that of the first folder. */
static void load_runtime(const char* folder, const char* version, int with_cuda) {
  static int has_cuda;
  if (!*tvm.version) {
    void* ffi = open_library(folder, "lib/libtvm_ffi.so");
    tvm.get_global = dlsym(ffi, "TVMFFIFunctionGetGlobal"), tvm.call = dlsym(ffi, "TVMFFIFunctionCall");
    tvm.take_error = dlsym(ffi, "TVMFFIErrorMoveFromRaised"), tvm.dtype = dlsym(ffi, "TVMFFIDataTypeFromString");
    tvm.hold = dlsym(ffi, "TVMFFIObjectIncRef"), tvm.release = dlsym(ffi, "TVMFFIObjectDecRef");
    open_library(folder, "lib/libtvm_runtime.so");
    open_library(folder, "lib/libtvm_runtime_extra.so");
    snprintf(tvm.version, sizeof tvm.version, "%s", version);
  }
  if (strcmp(tvm.version, version)) fail("This model needs TVM %s, but another has loaded TVM %s.", version, tvm.version);
  if (with_cuda && !has_cuda) open_library(folder, "lib/libtvm_runtime_cuda.so"), has_cuda = 1;
}

/* An object's own fields follow its header. */
#define CELL(Type, object) ((Type*)((char*)(object) + sizeof(TVMFFIObject)))

static void release_object(void* object) { tvm.release(object); }

static void succeed(int status) {
  if (!status) return;
  TVMFFIObjectHandle raised;
  tvm.take_error(&raised);
  TVMFFIByteArray message = CELL(TVMFFIErrorCell, piled(raised, release_object))->message;
  fail("TVM failed: %.*s", (int)message.size, message.data);
}

static TVMFFIAny number(int64_t value) { return (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = value}; }

static TVMFFIAny text(const char* value) { return (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = value}; }

static TVMFFIAny pointer(const void* value) { return (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_ptr = (void*)value}; }

static TVMFFIAny call(TVMFFIAny function, int count, TVMFFIAny* arguments) {
  TVMFFIAny result = {0};
  succeed(tvm.call(function.v_obj, arguments, count, &result));
  if (result.type_index >= kTVMFFIStaticObjectBegin) piled(result.v_obj, release_object);
  return result;
}

#define CALL(function, ...) \
  call(function, sizeof((TVMFFIAny[]){__VA_ARGS__}) / sizeof(TVMFFIAny), (TVMFFIAny[]){__VA_ARGS__})

static TVMFFIAny global(const char* name) {
  TVMFFIObjectHandle function;
  succeed(tvm.get_global(&(TVMFFIByteArray){name, strlen(name)}, &function));
  if (!function) fail("TVM's runtime has no function %s.", name);
  return (TVMFFIAny){.type_index = kTVMFFIFunction, .v_obj = piled(function, release_object)};
}

static TVMFFIAny function_of(TVMFFIAny module, const char* name) {
  TVMFFIAny in_imports = {.type_index = kTVMFFIBool, .v_int64 = 1};
  TVMFFIAny function = CALL(global("ffi.ModuleGetFunction"), module, text(name), in_imports);
  if (function.type_index != kTVMFFIFunction) fail("The model's library has no function %s.", name);
  return function;
}

static TVMFFIAny allocated(const tvmflow_tensor* like, DLDevice where) {
  TVMFFIAny extents[TVMFLOW_MOST_AXES], dtype = {.type_index = kTVMFFIDataType}, none = {0};
  TVMFFIAny device = {.type_index = kTVMFFIDevice, .v_device = where};
  for (int axis = 0; axis < like->rank; axis++) extents[axis] = number(like->shape[axis]);
  succeed(tvm.dtype(&(TVMFFIByteArray){like->dtype, strlen(like->dtype)}, &dtype.v_dtype));
  TVMFFIAny shape = call(global("ffi.Shape"), like->rank, extents);
  return CALL(global("runtime.TVMTensorAllocWithScope"), shape, dtype, device, none);
}

static void send_to(const void* data, size_t bytes, TVMFFIAny tensor) {
  if (bytes) CALL(global("runtime.TVMTensorCopyFromBytes"), tensor, pointer(data), number(bytes));
}

/* Copies the tensors of a result, which may be nested tuples, and returns the place after the last. */
static tvmflow_tensor* fetch_all(TVMFFIAny value, tvmflow_tensor* into, const tvmflow_tensor* end) {
  if (value.type_index == kTVMFFIArray) {
    int64_t count = CALL(global("ffi.ArraySize"), value).v_int64;
    for (int64_t n = 0; n < count; n++) into = fetch_all(CALL(global("ffi.ArrayGetItem"), value, number(n)), into, end);
    return into;
  }
  if (into == end || (value.type_index != kTVMFFITensor && value.type_index != kTVMFFIShape))
    fail("The model's library returned something that its description doesn't list.");
  if (value.type_index == kTVMFFIShape) {
    TVMFFIShapeCell* shape = CELL(TVMFFIShapeCell, value.v_obj);
    *into = (tvmflow_tensor){.width = sizeof(int64_t), .rank = 1, .shape = {shape->size}, .data = shape->data};
    return into + 1;
  }
  DLTensor* tensor = CELL(DLTensor, value.v_obj);
  *into = (tvmflow_tensor){.width = (tensor->dtype.bits + 7) / 8, .rank = tensor->ndim};
  for (int axis = 0; axis < into->rank; axis++) into->shape[axis] = tensor->shape[axis];
  into->data = taken_unset(bytes_in(into));
  if (bytes_in(into)) CALL(global("runtime.TVMTensorCopyToBytes"), value, pointer(into->data), number(bytes_in(into)));
  return into + 1;
}
