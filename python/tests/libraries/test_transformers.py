"""Models of `transformers`, against their eager attention."""

import hashaccel as ha
import hashaccel.transformers
import pytest
import torch
import transformers
from reference import assert_close
from spying import spy

hashaccel.transformers.register()


@pytest.fixture(autouse=True)
def it_is_called(monkeypatch):
    calls = spy(monkeypatch, "attention_forward", {})
    yield
    assert calls


def test_distilgpt2_gives_the_eager_logits_and_text():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["A hash table is", "On the first cold morning of the year, the old ferry"]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    real = batch.attention_mask.bool()
    assert not real[0, 0]

    logits, texts = {}, {}
    for attention in ("eager", "hashaccel"):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, attn_implementation=attention
        )
        with torch.no_grad():
            logits[attention] = model(**batch).logits[real]
        tokens = model.generate(**batch, max_new_tokens=12, do_sample=False)
        texts[attention] = tokenizer.batch_decode(tokens)
    assert_close(logits["hashaccel"], logits["eager"])
    assert texts["hashaccel"] == texts["eager"]
    with pytest.raises(ha.Unsupported, match="dropout"):
        model.train()(**batch)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "sliding_window": 4}),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 4}),
    ],
)
def test_grouped_heads_softcaps_and_sinks_train_as_in_eager(family, options, padding):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    real = torch.arange(11) >= torch.tensor([[padding], [0]])
    results = []
    for attention in ("eager", "hashaccel"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            family, **sizes, **heads, **options, initializer_range=0.2
        )
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        logits = model(torch.randint(3, 50, (2, 11)), attention_mask=real).logits[real]
        logits.square().sum().backward()
        results.append((logits, torch.cat([each.grad.ravel() for each in model.parameters()])))
    assert_close(results[1][0], results[0][0])
    assert_close(results[1][1], results[0][1], times=2.5)
