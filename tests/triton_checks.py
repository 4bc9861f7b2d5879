"""What can be checked of the Triton kernels without a GPU. `test_kernels` runs this as a script."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from brainnb.kernels.operations import disagreement, fused_backend

CPU = torch.device("cpu")


def interpreted():
    """Neither frames nor channels fill their last block."""
    errors = disagreement(fused_backend("triton"), CPU, shape=(3, 19, 40))
    assert all(error < 1e-4 for error in errors.values()), errors


def compiled():
    """Compile each kernel for an H100 in place of launching it, at the default size in bfloat16."""
    kinds, built = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int64: "*i64"}, set()

    def build(kernel, *values, grid, warmup, **options):
        given = list(zip(kernel.params, values, strict=True))
        constants = {p.name: value for p, value in given if p.is_constexpr}
        signature = {p.name: kinds[v.dtype] if torch.is_tensor(v) else "i32" for p, v in given}
        source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
        assert triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]
        built.add(kernel.__name__)

    triton.JITFunction.run = build
    disagreement(fused_backend("triton"), CPU, torch.bfloat16, shape=(2, 16, 512))
    assert len(built) == 7, built


if __name__ == "__main__":
    globals()[sys.argv[1]]()
