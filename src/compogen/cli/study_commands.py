"""`compogen study`."""

from pathlib import Path
from typing import Literal

import compogen
from compogen.support.errors import counted


def study(
    studies: tuple[str, ...] = (),
    /,
    out: Path | None = None,
    scale: Literal["cpu", "paper"] | None = None,
    executor: Literal["local", "slurm"] = "local",
    dry_run: bool = False,
    list: bool = False,
    workers: int | None = None,
    slurm: tuple[str, ...] = (),
    device: str = "auto",
) -> None:
    """Run grids of presets, data, training sizes and seeds, and write their tables, figures and page.

    Args:
        studies: Built-in names, `all`, or YAML files.
        out: The folder for results. The same command resumes, and studies in one folder share data and runs.
        scale: By default cpu.
        executor: A pool of processes here, or Slurm job arrays.
        dry_run: Check the studies and count their runs. Nothing is written.
        list: Name the built-in studies.
        workers: Local processes, of one thread each. By default one for each core, or one on a GPU.
        slurm: Options of each job, such as partition=gpu gpus_per_node=1 time=240 mem=16G.
        device: auto, cpu, cuda or mps.
    """
    if list:
        from compogen.studies.spec import built_in

        print(*(f"{name:<16}{title}" for name, title in built_in().items()), sep="\n")
        return
    if not studies or out is None:
        raise compogen.CompogenError("Give a study or a YAML file, and --out DIR. --list names the built-in studies.")
    if bare := [option for option in slurm if "=" not in option]:
        raise compogen.CompogenError(f"--slurm takes NAME=VALUE, such as partition=gpu, and not {bare[0]!r}.")
    options = dict(option.split("=", 1) for option in slurm)
    outcome = compogen.study(
        studies, out, scale=scale, executor=executor, dry_run=dry_run, workers=workers, slurm=options, device=device
    )
    print(f"{counted(outcome.runs, 'run')}: {outcome.finished:,} finished, {outcome.runs - outcome.finished:,} left.")
    if dry_run:
        print(f"Models to train: {outcome.untrained:,}.")
    for page in outcome.pages:
        print(f"Report: {page}")
    if outcome.failures:
        listing = "".join(f"\n  {failure}" for failure in outcome.failures)
        raise compogen.CompogenError(f"These runs failed, and the same command tries them again:{listing}")
