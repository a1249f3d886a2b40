"""One rank of a data-parallel run, beside a stock model that sees every rank's batch."""

import datetime
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from credit_numba.transformers import patch
from credit_numba.transformers.lazy_logits import LazyLogits
from tests.transformers_integration.support import assert_near, batch, build, twins

FULL = MixedPrecisionPolicy()


def assert_trains_alike(stock, ours, wrapped, tolerance=1e-4):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (stock, ours)]
    for _ in range(2):
        batches = [batch() for _ in range(ranks)]
        expected = [stock(**inputs) for inputs in batches]
        (sum(each.loss for each in expected) / ranks).backward()
        found = wrapped(**batches[rank])
        found.loss.backward()
        whole = {
            name: each.grad.full_tensor() if hasattr(each, "full_tensor") else each.grad
            for name, each in ours.named_parameters()
        }
        assert_near(whole, {name: each.grad for name, each in stock.named_parameters()}, tolerance)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert isinstance(found.logits, LazyLogits)
        assert_near(found.loss, expected[rank].loss, tolerance)
        gathered = [torch.empty(found.logits.shape) for _ in range(ranks)]
        dist.all_gather(gathered, found.logits.detach().float())
        assert_near(torch.stack(gathered), torch.stack([each.logits for each in expected]), tolerance)


def check_ddp(_):
    for options in ({}, {"find_unused_parameters": True}):
        stock, ours = twins(build(tie_word_embeddings=True))
        assert_trains_alike(stock, ours, torch.nn.parallel.DistributedDataParallel(ours, **options))


def sharded(model, mesh, tail, policy=FULL):
    for unit in (*model.model.layers, *tail):
        fully_shard(unit, mesh=mesh, mp_policy=policy)
    at_root = MixedPrecisionPolicy(policy.param_dtype)  # or even stock's loss would be rounded
    return fully_shard(model, mesh=mesh, reshard_after_forward=True, mp_policy=at_root)


def check_fsdp(mesh):
    stock, ours = twins(build(tie_word_embeddings=True))
    assert_trains_alike(stock, ours, sharded(ours, mesh, []))
    stock, ours = twins(build(tie_word_embeddings=True))
    assert_trains_alike(stock, ours, sharded(ours, mesh, [[ours.model.embed_tokens, ours.lm_head]]))
    stock, ours = twins(build())
    half = MixedPrecisionPolicy(torch.bfloat16, torch.float32, torch.bfloat16)
    assert_trains_alike(stock, ours, sharded(ours, mesh, [[ours.model.norm, ours.lm_head]], half), 0.1)
    stock, ours = build(), build()
    ours.load_state_dict(stock.state_dict())
    patch(sharded(ours, mesh, [ours.lm_head]))
    assert_trains_alike(stock, ours, ours)


if __name__ == "__main__":
    rank, ranks, store = int(sys.argv[1]), int(sys.argv[2]), f"file://{sys.argv[3]}"
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=120), ranks, rank)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (ranks,))
    for check in (check_ddp, check_fsdp):
        check(mesh)
        print(check.__name__, flush=True)
    dist.barrier()
    dist.destroy_process_group()
