//! Plain references for hashaccel, and the suite that every backend passes.
