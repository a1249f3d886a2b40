import re
import runpy
import string
from pathlib import Path

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.testing import In, Out, check_kernel
from examples import cluster_histogram, find_the_race

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_script(name):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_histogram_script(backend, assembled, capsys):
    run_script("cluster_histogram.py")
    assert "10,000 samples in 1,001 bins: equal to np.bincount" in capsys.readouterr().out


def test_the_histogram_leaves_out_stray_samples(backend):
    check_kernel(
        cluster_histogram.count_samples,
        lambda samples: np.bincount(samples[(samples >= 0) & (samples < 7)], minlength=7),
        In("n", dtype=np.int32, values=range(-2, 10)),
        Out(7, dtype=np.int32, fill=0),
        launch=lambda n: cluster_histogram.launch_for(n, 7),
        examples=8,
        backend=backend,
    )


@pytest.mark.parametrize("bins", [1, 100_000])  # fewer than the blocks, and more than one block can hold
def test_the_histogram_at_both_extremes(backend, bins):
    samples = np.random.default_rng(0).integers(bins, size=3000, dtype=np.int32)
    counts = cluster_histogram.histogram(samples, bins)
    np.testing.assert_array_equal(counts, np.bincount(samples, minlength=bins))


def test_the_walkthrough_finds_both_races(capsys):
    run_script("find_the_race.py")
    _, first, second = capsys.readouterr().out.split("RaceError: ")
    assert first.startswith("data race on total[0]")
    assert "a block that may have exited" in second
    assert "replay={'sizes': {'rows': 1, 'columns': 1}" in second
    assert second.endswith("every case passes.\n")


def test_the_walkthroughs_last_barrier_alone_is_not_enough():
    with pytest.raises(credit.RaceError, match="data race"):
        find_the_race.check(find_the_race.row_sum_kernel(wait_for_total=False, outlive_reader=True))


def test_the_walkthroughs_fixed_kernel(backend, assembled):
    out = np.zeros(3, np.float32)
    find_the_race.row_sum_kernel(True, True)[6, find_the_race.THREADS](np.ones((3, 100), np.float32), out)
    assert out.tolist() == [100] * 3


def test_fine_tuning_follows_stock(tmp_path, capsys):
    """On a tiny model in a folder, which loads as one on the hub does."""
    transformers = pytest.importorskip("transformers")
    from examples import finetune

    config = transformers.GPT2Config(vocab_size=27, n_positions=16, n_embd=16, n_layer=1, n_head=1)
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    letters = {letter: at for at, letter in enumerate(string.ascii_lowercase)}
    transformers.GPT2Tokenizer(letters, []).save_pretrained(tmp_path)
    (text := tmp_path / "text.txt").write_text("fusedkernels" * 20)
    sizes = "--batch 2 --length 16 --steps 10 --learning-rate 0.02"
    assert finetune.main([str(tmp_path), "--text", str(text), *sizes.split()]) == 0
    printed = capsys.readouterr().out
    assert "1 × loss" in printed and "The curves agree" in printed
    losses = [float(loss) for loss in re.findall(r"^ +\d+ +\S+ +(\S+)$", printed, re.MULTILINE)]
    assert losses[-1] < losses[0] - 0.5


def test_generated_text_follows_the_grammar(tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    from examples import generate

    tokens = {token: at for at, token in enumerate([*"abcde17,.", "<|endoftext|>"])}
    transformers.GPT2Tokenizer(tokens, []).save_pretrained(tmp_path)
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=40, n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    assert generate.main([str(tmp_path), "--prompt=e", "--samples=6", "--tokens=40", "--top-p=0.99"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(set(lines)) > 3
    assert all(re.fullmatch(r"e[a-d,]*\.", line) for line in lines)


def test_the_custom_sampler_is_one_kernel_that_follows_transformers():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    from examples.generate import packed, sampler

    random = np.random.default_rng(0)
    logits, is_allowed = 3 * random.standard_normal((3, 70), np.float32), random.random((3, 70)) < 0.5
    seen = np.argsort(-logits)[:, :9].copy()
    np.put_along_axis(is_seen := np.zeros_like(is_allowed), seen, True, 1)
    arguments = logits, is_seen, np.stack([packed(row) for row in is_allowed]), 4.0, 0.7, 0.9, 1, 2
    penalised = transformers.RepetitionPenaltyLogitsProcessor(4.0)(torch.tensor(seen), torch.tensor(logits))
    masked = np.where(is_allowed, penalised.numpy(), -np.inf)
    with credit.simulate():
        drawn = sampler(*arguments)
        assert drawn.tolist() == credit.ops.sample(masked, 0.7, top_p=0.9, seed=1, offset=2).tolist()
    assert sampler.schedule(*arguments).split == 1
    assert sampler.ptx(*arguments).count(".entry") == 1
