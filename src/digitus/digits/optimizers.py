"""Ways to step downhill. Each changes its parameters in place."""

import numpy as np
from numpy import ndarray as Array


class Descent:
    """Plain gradient descent."""

    def __init__(self, parameters: list[Array], total_steps: int) -> None:
        self.parameters = parameters

    def step(self, gradients: list[Array], lr: float) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter -= lr * gradient


class Momentum(Descent):
    """Descent along a fading sum of past gradients, in which their noise cancels."""

    def __init__(self, parameters: list[Array], total_steps: int) -> None:
        super().__init__(parameters, total_steps)
        self.velocities = [np.zeros_like(parameter) for parameter in parameters]

    def step(self, gradients: list[Array], lr: float) -> None:
        for velocity, gradient in zip(self.velocities, gradients, strict=True):
            velocity *= 0.9
            velocity += gradient
        super().step(self.velocities, lr)


class Adam(Descent):
    """Momentum, with each parameter's step divided by the usual size of its gradient (Kingma and Ba, 2015)."""

    EPSILON = 1e-8

    def __init__(self, parameters: list[Array], total_steps: int) -> None:
        super().__init__(parameters, total_steps)
        # Fading sums rather than means: the factors that differ are scalars, applied once in `step`.
        self.sums = [np.zeros_like(parameter) for parameter in parameters]
        self.squares = [np.zeros_like(parameter) for parameter in parameters]
        self.betas = (0.9, 0.99) if total_steps > 1000 else (0.8, 0.95)  # a short run has no time for a long memory
        self.steps = 0

    def step(self, gradients: list[Array], lr: float) -> None:
        self.steps += 1
        count, square_count = ((1 - beta**self.steps) / (1 - beta) for beta in self.betas)
        for parameter, gradient, total, square in zip(self.parameters, gradients, self.sums, self.squares, strict=True):
            total *= self.betas[0]
            total += gradient
            square *= self.betas[1]
            change = np.square(gradient)
            square += change
            np.sqrt(square, out=change)
            change += self.EPSILON * square_count**0.5
            np.divide(total, change, out=change)
            change *= lr * square_count**0.5 / count
            parameter -= change
            if self.steps % 64 == 0:  # an idle unit's sums would fade into subnormal numbers, which are slow
                total[np.abs(total) < 1e-20] = 0
                square[square < 1e-30] = 0


OPTIMIZERS: dict[str, type[Descent]] = {"descent": Descent, "sgd": Momentum, "adam": Adam}


def warm_then_cool(done: float) -> float:
    """Return the share of the full rate to use when a share `done` of the steps is taken."""
    return min(done / 0.1, (1 - done) / 0.9)
