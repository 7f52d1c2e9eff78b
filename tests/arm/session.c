/* Serves one session of TVM's RPC on the socket that its argument numbers, with TVM's own runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

static int call(const char* name, const TVMFFIAny* argument, TVMFFIAny* result) {
  TVMFFIObjectHandle function;
  if (TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function) || !function) abort();
  return TVMFFIFunctionCall(function, (TVMFFIAny*)argument, 1, result);
}

/* The server has made the session's folder the working one. */
static int work_path(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  TVMFFIAny owned = {0};
  char path[4096];
  TVMFFIAnyViewToOwnedAny(&args[0], &owned);
  const char* name = owned.type_index == kTVMFFISmallStr
                         ? owned.v_bytes
                         : ((TVMFFIByteArray*)((char*)owned.v_obj + sizeof(TVMFFIObject)))->data;
  return TVMFFIStringFromByteArray(&(TVMFFIByteArray){path, snprintf(path, sizeof path, "./%s", name)}, result);
}

static int load_module(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result) {
  TVMFFIAny path = {0};
  return work_path(self, args, count, &path) || call("ffi.ModuleLoadFromFile", &path, result) ? -1 : 0;
}

static void offer(const char* name, TVMFFISafeCallType body) {
  TVMFFIObjectHandle function;
  TVMFFIFunctionCreate(NULL, body, NULL, &function);
  TVMFFIFunctionSetGlobal(&(TVMFFIByteArray){name, strlen(name)}, function, 1);
}

int main(int count, char** arguments) {
  TVMFFIAny socket = {.type_index = kTVMFFIInt, .v_int64 = atoi(arguments[1])}, result = {0};
  offer("tvm.rpc.server.workpath", work_path);
  offer("tvm.rpc.server.load_module", load_module);
  call("rpc.ServerLoop", &socket, &result);
  _Exit(0);
}
