"""The Python snippets of the README and the docs, and the examples."""

import os
import re
import runpy
import time
from pathlib import Path

import pytest
import torch.multiprocessing

CHECKOUT = Path(__file__).parents[3]
SNIPPETS = [
    pytest.param(text, id=f"{page.name} {at}")
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
    for at, text in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    )
]
assert SNIPPETS


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_a_snippet_runs_alone(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("snippet.py").write_text(snippet)
    runpy.run_path("snippet.py", run_name="__main__")


def run_rank(rank, ranks, folder):
    """Ranks meet through a file, and then talk only over the loopback interface."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meet", rank=rank, world_size=ranks
    )
    for example in ("sharded_map", "sharded_attention"):
        runpy.run_path(str(CHECKOUT / f"python/examples/{example}.py"))["main"]()
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_examples_give_the_answers_of_one_process(ranks, tmp_path, capfd):
    started = torch.multiprocessing.spawn(
        run_rank, (ranks, tmp_path), ranks, join=False, daemon=True
    )
    deadline = time.monotonic() + 300
    while not started.join(1):
        assert time.monotonic() < deadline
    assert capfd.readouterr().out.count(f"of {ranks} is right") == 2 * ranks
