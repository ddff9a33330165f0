// hashaccel for C++17: move-only owners, typed tables and exceptions, over hashaccel.h.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// hashaccel.h says what each call does. Arrays are borrowed, never copied: any contiguous
// container, a Buffer, or a Span of either. A flag is a uint8_t. An owner keeps its stream and
// device alive, so owners may be destroyed in any order. `get()` gives an owner's C handle.
#ifndef HASHACCEL_HPP
#define HASHACCEL_HPP

#include <hashaccel/attention.hpp>
#include <hashaccel/rows.hpp>
#include <hashaccel/table.hpp>

#endif  // HASHACCEL_HPP
