//! The C interface of hashaccel.
