"""The jobs of a storm, and what each must compute."""

from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import IMAGE

SCRIPT = Path(__file__).with_name("job.sh")
FULL_DISK = 28


@dataclass(frozen=True)
class Work:
    name: str
    seed: int
    steps: int
    nodes: int
    in_container: bool
    saves_on_stop: bool
    bursts_at_once: bool
    only_in_cloud: bool
    """Most others find a GPU at home before their instance has booted."""

    @classmethod
    def draw(cls, rng, number):
        odds = 0.4, 0.7, 0.5
        size = rng.randrange(10**6), rng.randint(4, 16), 2 if rng.random() < 0.1 else 1
        kinds = [rng.random() < each for each in odds]
        return cls(f"chaos-{number}", *size, *kinds, only_in_cloud=number % 8 == 0)

    def flags(self):
        on_stop = "save" if self.saves_on_stop else "die"
        return [
            *("--name", self.name, "--nodes", self.nodes, "--retries", 10, "--disk", "1GB"),
            *("-e", f"SEED={self.seed}", "-e", f"STEPS={self.steps}", "-e", f"ON_STOP={on_stop}"),
            *("--image", IMAGE) * self.in_container,
            *("--burst", "now") * self.bursts_at_once,
            *("--gpus", "T4") * self.only_in_cloud,
            *("--run", f"sh {SCRIPT.name}"),
        ]

    def result(self):
        total = self.seed
        for step in range(1, self.steps + 1):
            total = (total * 31 + step) % 1000003
        return total
