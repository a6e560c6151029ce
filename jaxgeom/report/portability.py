"""A machine's errors against the float64 references, and its times."""

from collections import Counter

from jaxgeom.portability.result import Outcome, Portability
from jaxgeom.report.blocks import Number, Table, Text
from jaxgeom.report.findings import Finding, Strength
from jaxgeom.report.section import Section
from jaxgeom.report.wording import number

_ABOUT = "This machine's results are set against stored references, computed in float64."


def tables(result: Portability) -> list[Text | Table]:
    machine, checks = result.machine, result.checks
    devices = ", ".join(f"{n} × {kind}" for kind, n in Counter(machine.devices).items())
    libraries = ", ".join(f"{name} {number}" for name, number in machine.libraries.items())
    blocks: list[Text | Table] = [
        Text(f"{devices}; {machine.system}; Python {machine.python}, {libraries}.", caution=True),
        Text(
            "An error is the largest difference from the float64 reference, over the largest "
            "reference value. Times are in milliseconds; the first includes compiling, or reading "
            "the compilation cache."
        ),
    ]
    for group, setting in dict.fromkeys((check.group, check.setting) for check in checks):
        caption = f"{group.capitalize()}: {setting}"
        if (control := result.plain_product_errors.get(setting)) is not None:
            caption += f", at which a plain matrix product has error {control:.1e}"
        rows = [_row(c) for c in checks if (c.group, c.setting) == (group, setting)]
        columns = ("", "Error", "Tolerance", "First", "Again", "Result")
        has_passed = all(row[-1] == "passed" for row in rows)
        blocks.append(Table(caption, columns, rows, detail=has_passed))
    return blocks


def findings(result: Portability) -> list[Finding]:
    found = [Finding(result.headlines()[0], Strength.FOUND)]
    for group in dict.fromkeys(check.group for check in result.checks):
        checks = [check for check in result.checks if check.group == group]
        failed = [f"{check.name} ({check.setting})" for check in checks if not check.passed]
        said = f"all {len(checks)} results are within their tolerance of the reference"
        if failed:
            said = f"{len(failed)} of {len(checks)} checks FAILED, the first being {failed[0]}"
        found.append(Finding(f"{group.capitalize()}: {said}.", Strength.FOUND))
    return found


def _row(check: Outcome) -> tuple[object, ...]:
    error, tolerance = check.error, check.tolerance
    failure = f"FAILED ({check.problem})" if check.problem else "FAILED"
    return (
        check.name,
        number(error, ".1e"),
        Number(f"{tolerance:.0e}" if tolerance else "exact", tolerance),
        *(1e3 * time for time in (check.first_seconds, check.seconds)),
        "passed" if check.passed else failure,
    )


SECTION = Section(Portability, "Portability", tables, findings=findings, about=lambda _: _ABOUT)
