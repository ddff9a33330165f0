"""Attention as its definition, in f64."""

import numpy as np

TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def attend(q, k, v, keep=True, bias=0, scale=None, softcap=None, sinks=-np.inf):
    """The output and the log-sum-exp."""
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    weights = np.where(keep, np.exp(scores + bias), 0)
    total = weights.sum(3, keepdims=True) + np.exp(sinks).reshape(-1, 1, 1)
    with np.errstate(divide="ignore"):
        return weights @ v / np.where(total, total, 1), np.log(total[..., 0])


def assert_close(got, expected, dtype="float32", times=1):
    """By the documented relative L2 error, which for gradients is 2.5 times as large."""
    got, expected = (
        np.asarray(each.detach().double() if hasattr(each, "detach") else each, np.float64)
        for each in (got, expected)
    )
    assert got.shape == expected.shape
    allowed = times * TOLERANCES[str(dtype).removeprefix("torch.")]
    assert np.linalg.norm(got - expected) <= allowed * (np.linalg.norm(expected) or 1)
