"""The CNN and CapsNeXt at width 0.25 for 32x32x3 images, in plain PyTorch. Prints a step's seconds and the weights.

python benchmarks/pytorch_twins.py cnn|capsnext STEPS EPOCHS
"""

import statistics
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES, BATCH = 10, 128


def block(inputs: int, outputs: int, pool: bool = False) -> nn.Module:
    pooling = [nn.MaxPool2d(2)] * pool
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm2d(3, affine=False),
        *(block(3, 24), block(24, 24), nn.MaxPool2d(2)),
        *(block(24, 52), block(52, 52), nn.MaxPool2d(2)),
        *(block(52, 128), block(128, 128), block(128, 128)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, CLASSES)),
    )


def squash(s: Tensor) -> Tensor:
    square = s.square().sum(-1, keepdim=True)
    return s * ((square + 1e-12).sqrt() / (1 + square))


class Cell(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry, self.residual = block(inputs, outputs, pool=True), block(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        return x + self.residual(x)


class CapsNeXt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.BatchNorm2d(3, affine=False), block(3, 32), Cell(32, 48), Cell(48, 80), Cell(80, 160)),
            *(nn.MaxPool2d(2, 1), nn.BatchNorm2d(160, affine=False)),
        )
        self.kernel = nn.Parameter(0.25 * torch.randn(10, 16, CLASSES, 16))
        self.bias = nn.Parameter(0.2 * torch.randn(CLASSES, 16))

    def forward(self, x: Tensor) -> Tensor:
        u = squash(self.body(x).permute(0, 2, 3, 1).reshape(len(x), 9, 10, 16) / 4)
        votes = torch.einsum("bptk,tkjd->bjptd", u, self.kernel).flatten(2, 3)
        logits = torch.zeros(votes.shape[:3])
        for iteration in range(3):
            capsules = squash((logits.softmax(1)[:, :, None] @ votes)[:, :, 0] * (0.2 * CLASSES / 9) + self.bias)
            if iteration < 2:
                logits = logits + (votes @ capsules[..., None])[..., 0]
        return 16 * capsules.norm(dim=-1)


if __name__ == "__main__":
    model = {"cnn": cnn, "capsnext": CapsNeXt}[sys.argv[1]]().to(memory_format=torch.channels_last)
    steps, epochs = map(int, sys.argv[2:])
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randint(256, (steps, BATCH, 32, 32, 3), dtype=torch.uint8), torch.arange(BATCH) % CLASSES
    times = []
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in images:
            optimizer.zero_grad()
            functional.cross_entropy(model(batch.permute(0, 3, 1, 2) / 255), labels).backward()
            optimizer.step()
        times.append((time.perf_counter() - start) / steps)
    print(statistics.median(times[1:]), sum(weight.numel() for weight in model.parameters()))
