//! What the GPU backends of hashaccel share: the passes of each operation.
