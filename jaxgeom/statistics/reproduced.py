"""Whether a control reproduces nearly all of a value, which a report then says first."""

NEARLY_ALL = 0.9


def reproduces_nearly_all(
    control: float | None, value: float | None, about: float = 0.0, *, or_more: bool = True
) -> bool:
    """Whether `control` goes nearly as far from `about` as `value` does, or further.

    Without `or_more` it must not go much further either. That is for a value, such as a dimension,
    that is also a finding when it lies far below its control.
    """
    if control is None or value is None or value == about:
        return False
    share = (control - about) / (value - about)
    return share >= NEARLY_ALL and (or_more or share <= 1 / NEARLY_ALL)
