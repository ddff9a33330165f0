//! The benchmark cases of hashaccel, and the comparisons with its peers.
