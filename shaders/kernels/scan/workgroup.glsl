// A prefix sum within a workgroup: first within runs of threads, and then over the runs.

#define RUN_THREADS 16u

SHARED u64 thread_values[THREADS];
SHARED u64 run_totals[THREADS / RUN_THREADS];

// The sum of the earlier threads' values. The whole workgroup calls this.
FN u64 sum_before(u64 value) {
  u32 run = thread_index / RUN_THREADS, place = thread_index % RUN_THREADS;
  thread_values[thread_index] = value;
  barrier();
  u64 sum = u64(0);
  UNROLLED(other, RUN_THREADS - 1u) {
    if (other < place) sum += thread_values[run * RUN_THREADS + other];
  }
  if (place == RUN_THREADS - 1u) run_totals[run] = sum + value;
  barrier();
  UNROLLED(other, THREADS / RUN_THREADS - 1u) {
    if (other < run) sum += run_totals[other];
  }
  return sum;
}
