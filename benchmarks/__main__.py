"""Time ours and a plain baseline in turn. docs/performance.md says what each benchmark measures."""

import argparse
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from benchmarks import accuracy, cswm, decoder, frozen, growth, paper_g, photo_ratios, searching
from benchmarks.bench import Bench
from benchmarks.measuring import Measured, hardware, product_rate
from compogen import CompogenError
from compogen.support.devices import choose_device

# Name: (benchmark, target on 2 CPU cores).
RATIOS = {
    "decoder-exact": (decoder.exact, 4),
    "decoder-sampled": (decoder.sampled, 150),
    "train-to-accuracy": (accuracy.train_to_accuracy, 5),
    "search": (searching.search, 20),
    "cswm-step": (cswm.step, 3),
    "frozen-epoch": (frozen.epoch, 10),
    "segment-fast": (photo_ratios.segment_fast, 1.5),
    "segment-peer": (photo_ratios.segment_peer, 2),
    "learn-to-quality": (photo_ratios.learn_to_quality, 10),
    "segment-sam": (photo_ratios.segment_sam, 50),
    "first-result": (photo_ratios.first_result, 0.67),
    "track": (photo_ratios.track, 3),
    "audit": (photo_ratios.audit, 0.67),
    "audit-again": (photo_ratios.audit_again, 2),
    "busy": (photo_ratios.busy, 0.4),
}
GROWTHS = {"growth": growth.checks, "photo-growth": growth.photo_checks}
NAMES = (*RATIOS, *GROWTHS, "paper-g")
ONLY_BY_NAME = "train-to-accuracy", "photo-growth", *[*RATIOS][[*RATIOS].index("segment-fast") :]


def _side(label: str, measured: Measured, rate: float) -> str:
    seconds = f"{measured.seconds:.2f} s" if measured.seconds >= 1 else f"{1e3 * measured.seconds:.2f} ms"
    memory = "" if measured.memory is None else f"{measured.memory / 1e9:7.2f} GB"
    share = f"{measured.operations / measured.seconds / rate:7.1%} of the rate" if measured.operations else ""
    return f"  {label:<12}{seconds:>11}{memory}{share}"


def _lines(name: str, bench: Bench, rate: float, ratios: dict[str, float | None]) -> Iterator[str]:
    if name in GROWTHS:
        for check, value, limit, note in GROWTHS[name](bench):
            verdict = (
                "unmeasured" if value is None else f"{value:.3f}, {'within' if value <= limit else 'OVER'} {limit}"
            )
            yield f"{check}: {verdict} ({note})"
    elif name == "paper-g":
        for step, ours, plain, mixed in paper_g.steps(bench):
            yield f"Brady et al., {step}: {plain.seconds / ours.seconds:.1f}x"
            sides = {"ours": ours, "plain": plain, "plain, bf16": mixed}
            yield from (_side(label, side, rate) for label, side in sides.items() if side)
    else:
        benchmark, target = RATIOS[name]
        found = benchmark(bench)
        ratios[name] = found.ratio
        verdict = f"void, as {found.fault}" if found.ratio is None else f"{found.ratio:.{1 + (found.ratio < 2)}f}x"
        yield f"{name}: {verdict}; the target on 2 cores is {target}x ({found.note})"
        yield from (_side("ours", found.ours, rate), _side("plain", found.plain, rate))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    default = "By default all but train-to-accuracy and those on photographs, and paper-g only on CUDA."
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}. {default}")
    parser.add_argument("--json", action="store_true", help="print the ratios as one object, and the rest on stderr")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    parser.add_argument("--run", type=Path, help="a run of `compogen demo` for `search`, which otherwise trains one")
    parser.add_argument("--base", default=Bench.base, help="the plain encoder of frozen-epoch and segment-fast")
    parser.add_argument("--photos", type=Path, default=Bench.photos, help="a folder with coco/, davis/ and actions/")
    parser.add_argument("--peer", type=Path, help="for segment-peer, a Python with ncut-pytorch and transformers")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(NAMES)}.")
    try:
        device = choose_device(options.device)
    except CompogenError as error:
        parser.error(str(error))
    left_out = set(ONLY_BY_NAME) | (set() if device.type == "cuda" else {"paper-g"})
    names = options.names or [name for name in NAMES if name not in left_out]

    out, rate = sys.stderr if options.json else sys.stdout, product_rate(device)
    print(f"{hardware(device)}; product rate {rate / 1e9:,.0f} GFLOP/s", file=out)
    ratios: dict[str, float | None] = dict.fromkeys(name for name in names if name in RATIOS)
    failed = False
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, COMPOGEN_CACHE=folder):
        bench = Bench(device, Path(folder), options.run, options.base, options.photos, options.peer)
        for name in names:
            try:
                for line in _lines(name, bench, rate, ratios):
                    print(line, file=out, flush=True)
            except Exception as error:  # one failure must not cost the others' results
                failed = True
                cause = error if isinstance(error, CompogenError) else traceback.format_exc()
                print(f"{name} failed: {cause}", file=sys.stderr)
    if options.json:
        print(json.dumps(ratios))
    return int(failed or None in ratios.values())


if __name__ == "__main__":
    raise SystemExit(main())
