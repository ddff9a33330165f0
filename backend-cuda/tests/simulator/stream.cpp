// Streams and events.

#include <map>

#include "simulator.hpp"

struct Event {
  std::shared_ptr<Queue> queue;
  uint64_t point = 0;

  bool is_reached() const { return !queue || queue->done >= point; }
  void wait() const {
    if (queue) queue->run_until(point);
  }
};

namespace {

// The queues that have work, even if their streams have been destroyed.
std::set<std::shared_ptr<Queue>> busy;

void run_what_needs_no_waiter() {
  for (auto place = busy.begin(); place != busy.end();) {
    Queue& queue = **place;
    auto& pending = queue.pending;
    while (!pending.empty() && pending.front().is_ready && pending.front().is_ready()) {
      queue.run_until(queue.done + 1);
    }
    place = pending.empty() ? busy.erase(place) : std::next(place);
  }
}

// A wait that fails has not waited.
int finish(Call& call, Event event) {
  require_no_capture();
  int result = call.failure(Step::WAIT);
  if (result == SUCCESS) event.wait();
  run_what_needs_no_waiter();
  return result;
}

// The driver lets an event be recorded in a capture, but whatever follows it then joins the graph.
Event end_of(const Stream& stream) {
  require(!stream.capture, "a captured stream is neither waited for nor followed");
  return {stream.queue, stream.queue->end()};
}

}  // namespace

void Queue::run_until(uint64_t point) {
  for (; done < point; ++done) {
    pending.front().run();
    pending.pop_front();
    --context.unfinished_work;
  }
}

void drop_work(const Context& context) {
  for (const auto& queue : busy) {
    if (&queue->context != &context) continue;
    queue->context.unfinished_work -= queue->pending.size();
    queue->done = queue->end();
    queue->pending.clear();
  }
}

void finish_all_work() {
  for (const auto& queue : busy) queue->run_until(queue->end());
  busy.clear();
}

Stream& Call::use(Stream* stream) {
  constexpr uintptr_t PER_THREAD = 2;
  auto name = reinterpret_cast<uintptr_t>(stream);
  if (name > PER_THREAD) return use<Stream>(stream);
  require(name == PER_THREAD || !a_blocking_stream_is_captured(),
          "the legacy stream is not used while a blocking one is captured");
  static std::map<Context*, Stream> legacy;
  thread_local std::map<Context*, Stream> per_thread;
  Stream& named = (name == PER_THREAD ? per_thread : legacy)[&context];
  if (!named.queue) named.queue = std::make_shared<Queue>(Queue{context});
  return named;
}

void Stream::push(Queue::Work work) {
  if (capture) {
    require(!work.is_ready,
            "a captured stream frees nothing, and follows no work outside its graph");
    return capture->nodes.push_back(std::move(work.run));
  }
  queue->pending.push_back(std::move(work));
  ++queue->context.unfinished_work;
  busy.insert(queue);
  run_what_needs_no_waiter();
}

API cuStreamCreate(Stream** stream, unsigned flags) {
  require(flags == 1, "streams are non-blocking");
  BEGIN(CREATE);
  *stream = call.create(new Stream{std::make_shared<Queue>(Queue{call.context}), false});
  return SUCCESS;
}

API cuStreamDestroy_v2(Stream* stream) {
  Call call;
  require(!call.use(stream).capture, "a capture ends before its stream does");
  return call.destroy(stream);
}

API cuStreamGetCtx(Stream* stream, Context** context) {
  BEGIN(OTHER);
  *context = &stream->queue->context;
  return SUCCESS;
}

API cuStreamSynchronize(Stream* stream) {
  Call call;
  return finish(call, end_of(call.use(stream)));
}

API cuStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
  require(flags == 0, "a wait has no flags");
  BEGIN(QUEUE);
  Event now = call.use(event);
  call.use(stream).push({[now] { now.wait(); }, [now] { return now.is_reached(); }});
  return SUCCESS;
}

API cuEventCreate(Event** event, unsigned flags) {
  require(flags == 2, "events are not timed");
  BEGIN(CREATE);
  *event = call.create(new Event);
  return SUCCESS;
}

API cuEventDestroy_v2(Event* event) { return Call().destroy(event); }

API cuEventQuery(Event* event) {
  require_no_capture();
  BEGIN(WAIT);
  return call.use(event).is_reached() ? SUCCESS : NOT_READY;
}

API cuEventSynchronize(Event* event) {
  Call call;
  return finish(call, call.use(event));
}

API cuEventRecord(Event* event, Stream* stream) {
  BEGIN(QUEUE);
  call.use(event) = end_of(call.use(stream));
  return SUCCESS;
}
