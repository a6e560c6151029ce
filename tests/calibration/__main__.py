"""The full calibration suite: prints false-alarm and detection rates as a Markdown table."""

import argparse
import os
import sys
import time

from tests.calibration import data, suite

cases = suite.all_cases()
parser = argparse.ArgumentParser("python -m tests.calibration", description=__doc__)
parser.add_argument("stages", nargs="*", help=f"any of {', '.join(cases)}; by default all")
parser.add_argument("--run", help="a run folder, whose states the cases on real states use")
parser.add_argument("--sets", type=int, default=suite.NULL_SETS, help="null sets a setting")
parser.add_argument("-k", default="", help="only the settings whose name contains this")
arguments = parser.parse_args()
if unknown := set(arguments.stages) - set(cases):
    parser.error(f"no cases for {', '.join(unknown)}")
if arguments.run:
    os.environ[data.RUN_VARIABLE] = arguments.run

failed = False
print("| Question | Setting | Data | Found | |\n|---|---|---|---|---|")
for case in (case for stage in arguments.stages or cases for case in cases[stage]):
    if arguments.k not in case.setting:
        continue
    if case.real and not arguments.run:
        print(f"Skipped without --run: {case.setting}", file=sys.stderr)
        continue
    began = time.process_time()
    for rate in suite.measure(case, arguments.sets):
        failed |= not rate.passes
        kind, of = ("planted", rate.sets) if rate.planted else ("null", rate.tested)
        cells = rate.question, rate.setting, kind, f"{rate.found} of {of}"
        print("|", " | ".join([*cells, "" if rate.passes else "FAILS"]), "|", flush=True)
    print(f"{time.process_time() - began:.0f} CPU-seconds", file=sys.stderr)
sys.exit(failed)
