from jaxgeom.report.page import Report


def sections_of(folder, stages):
    """The run and those of the stages that are current, read; and a note on all the stale ones."""
    report = Report(folder)
    return {k: (x.section, x.result) for k, x in report.shown(stages).items()}, report.left_out
