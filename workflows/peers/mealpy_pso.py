"""mealpy's PSO on saved distances: `python mealpy_pso.py CASES.npz PARTICLES EPOCHS`. Prints JSON.

mealpy pins an old NumPy, so this runs under another interpreter and imports nothing of the project.
"""

import json
import sys
import time

import numpy as np

TOP = 20


def precision(weights: np.ndarray, distances: np.ndarray, relevant: np.ndarray) -> float:
    """`distances` is (features, queries x items) float32, and `relevant` is (queries, items)."""
    total = (weights.astype(np.float32) @ distances).reshape(relevant.shape)
    return float(np.take_along_axis(relevant, np.argpartition(total, TOP - 1)[:, :TOP], axis=1).mean())


def main(file: str, particles: int, epochs: int) -> None:
    import mealpy

    with np.load(file) as cases:
        distances, relevant = cases["distances"], cases["relevant"]
    evaluations = 0

    def objective(weights: np.ndarray) -> float:
        nonlocal evaluations
        evaluations += 1
        return precision(weights, distances, relevant)

    bounds = mealpy.FloatVar(lb=[0.0] * len(distances), ub=[1.0] * len(distances))
    problem = {"obj_func": objective, "bounds": bounds, "minmax": "max", "log_to": None}
    began = time.perf_counter()
    best = mealpy.PSO.OriginalPSO(epoch=epochs, pop_size=particles).solve(problem, seed=0)
    outcome = {"seconds": time.perf_counter() - began, "evaluations": evaluations}
    print(json.dumps(outcome | {"fitness": best.target.fitness, "version": mealpy.__version__}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
