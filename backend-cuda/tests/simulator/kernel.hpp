// What a compiled kernel and the stand-in driver know of each other.

#pragma once

struct Index {
  unsigned x;
};

// A kernel's library exports one of these, as `kernel`.
struct Kernel {
  void (*thread)(const void* parameter);
  unsigned parameter_bytes;
  unsigned max_threads;
  char* shared_begin;
  char* shared_end;
  // The driver sets these before a thread runs or goes on.
  Index* thread_place;
  Index* block_place;
  // Lets other threads of the block run: until all reach the barrier at this line, or for a while
  // if the line is 0.
  void (**pause)(int line);
};
