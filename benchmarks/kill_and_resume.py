"""Kills a training run at random times, and compares its end with an uninterrupted run's.

Two kills in five wait for a partial checkpoint to appear. Exits with 1 if anything differs.
"""

import argparse
import random
import time
from dataclasses import replace

from benchmarks.cases.resume import TrainingRun
from benchmarks.launcher import open_launcher
from benchmarks.options import LOG_DIRECTORY, parse_count, run_main

CHECKPOINT_INTERVAL = 40
PHASES = ("start-up", "a save", "training", "a save", "training")
MAX_DELAY_SECONDS = {"start-up": 3, "a save": 0.03, "training": 0.5}


def kill_in_phase(run: TrainingRun, phase: str, rng: random.Random) -> bool:
    """Starts `run` and kills it. Returns whether that left a partial checkpoint."""
    stale_checkpoints, first_step = run.list_partial_checkpoints(), run.get_latest_step()
    process = run.start()
    if phase == "a save":
        process.wait_until(lambda: run.list_partial_checkpoints() - stale_checkpoints)
    elif phase == "training":
        process.wait_until(lambda: run.get_latest_step() > first_step)
    time.sleep(rng.uniform(0, MAX_DELAY_SECONDS[phase]))
    run.kill(process)
    return bool(run.list_partial_checkpoints() - stale_checkpoints)


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.kill_and_resume", description=__doc__)
    parser.add_argument("--kills", type=parse_count, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, step_count = random.Random(options.seed), CHECKPOINT_INTERVAL * (2 * options.kills + 2)
    with open_launcher(LOG_DIRECTORY) as launcher:
        uninterrupted = TrainingRun(launcher, "uninterrupted", step_count, CHECKPOINT_INTERVAL)
        killed = replace(uninterrupted, name="killed")
        uninterrupted.start().wait()
        partial_count = 0
        for index in range(options.kills):
            phase = PHASES[index % len(PHASES)]
            partial_count += kill_in_phase(killed, phase, rng)
            print(
                f"Kill {index + 1}, during {phase}: checkpoint {killed.get_latest_step()} is left."
            )
        killed.start().wait()
        differences = killed.compare_with(uninterrupted)["differences"]
    print(
        f"{options.kills} kills in {step_count} steps; {partial_count} left a partial checkpoint."
    )
    print(f"DIFFERENT: {', '.join(differences)}" if differences else "The runs are identical.")
    return not differences


if __name__ == "__main__":
    run_main(main)
