// The shared memory through which matrix units get their operands.
//
// A panel is 64 lines of 64 elements of 16 bits, held in quads. An octet is two quads. An octet of
// padding after each line spreads the lines over the banks.

#define PITCH 18u
#define PANEL (TILE * PITCH)
#define FIRST_PANEL 0u
#define SECOND_PANEL PANEL
#define WEIGHT_PANEL (2u * PANEL)
SHARED_ALIGNED u32x2 panels[3u * PANEL];

// A quad for each thread, for the softmax.
SHARED f32x4 staged[THREADS];
