"""What both examples share: scikit-learn's handwritten digits, a small network, and the flags."""

import argparse
import hashlib
import json
from pathlib import Path

import torch
from sklearn.datasets import load_digits

BATCH = 64
HELD_OUT = 360


def flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0, help="seconds after each step, to watch")
    return parser.parse_args()


def device(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        torch.set_num_threads(1)  # The order of sums, and so the last bit, depends on the count.
        return torch.device("cpu")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))


class Digits:
    def __init__(self, device: torch.device) -> None:
        images, labels = load_digits(return_X_y=True)
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self.images = torch.tensor(images / 16, dtype=torch.float32)[order].to(device)
        self.labels = torch.tensor(labels)[order].to(device)

    def loss(self, model: torch.nn.Module, step: int, rank: int, size: int) -> torch.Tensor:
        """The batch depends on the step alone. That is what makes a resumed run exact."""
        draw = torch.Generator().manual_seed(step)
        batch = torch.randint(HELD_OUT, len(self.labels), (BATCH,), generator=draw)[rank::size]
        return torch.nn.functional.cross_entropy(model(self.images[batch]), self.labels[batch])

    def finish(self, model: torch.nn.Module, size: int) -> None:
        """Write the model, and how well it reads digits that it has never seen."""
        guesses = model(self.images[:HELD_OUT]).argmax(dim=1)
        accuracy = (guesses == self.labels[:HELD_OUT]).float().mean().item()
        weights = b"".join(each.cpu().numpy().tobytes() for each in model.state_dict().values())
        result = {
            "accuracy": accuracy,
            "ranks": size,
            "sha256": hashlib.sha256(weights).hexdigest(),
        }
        torch.save(model.state_dict(), "model.pt")
        Path("result.json").write_text(json.dumps(result))
        print(f"accuracy {accuracy:.1%}")
