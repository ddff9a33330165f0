// Capturing a stream in a graph, and replaying that. Every capture has the strictest, global mode.

#include <atomic>
#include <utility>

#include "simulator.hpp"

namespace {

enum { GLOBAL = 0, RELAXED = 2 };
thread_local int thread_mode = GLOBAL;
std::atomic<int> captures, blocking_captures;

bool is_legacy(Stream* stream) { return reinterpret_cast<uintptr_t>(stream) < 2; }

}  // namespace

void require_no_capture() {
  require(captures == 0 || thread_mode == RELAXED,
          "during a capture only an exempt thread allocates, frees, loads, queries or waits");
}

bool a_blocking_stream_is_captured() { return blocking_captures > 0; }

API cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, thread_mode), SUCCESS; }

API cuStreamIsCapturing(Stream* stream, int* status) {
  BEGIN(OTHER);
  if (is_legacy(stream) && a_blocking_stream_is_captured()) return CAPTURE_IMPLICIT;
  // Like cuStreamGetCtx, it may be asked about a stream of another context.
  *status =
      (reinterpret_cast<uintptr_t>(stream) > 2 ? *stream : call.use(stream)).capture != nullptr;
  return SUCCESS;
}

API cuStreamBeginCapture_v2(Stream* handle, int mode) {
  Call call;
  Stream& stream = call.use(handle);
  require(mode == GLOBAL && !is_legacy(handle) && !stream.capture,
          "a capture is global, and the only one of a stream other than the legacy one");
  stream.capture = call.create(new Graph);
  ++captures, blocking_captures += stream.is_blocking;
  return SUCCESS;
}

API cuStreamEndCapture(Stream* handle, Graph** graph) {
  Call call;
  Stream& stream = call.use(handle);
  require(stream.capture, "a capture ends after it begins");
  *graph = std::exchange(stream.capture, nullptr);
  --captures, blocking_captures -= stream.is_blocking;
  return SUCCESS;
}

API cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  Call call;
  *executable = call.create(new Graph(call.use(graph)));
  return SUCCESS;
}

API cuGraphLaunch(Graph* executable, Stream* stream) {
  Call call;
  for (const auto& node : call.use(executable).nodes) call.use(stream).push({node});
  return SUCCESS;
}

API cuGraphDestroy(Graph* graph) { return Call().destroy(graph); }
API cuGraphExecDestroy(Graph* executable) { return Call().destroy(executable); }
