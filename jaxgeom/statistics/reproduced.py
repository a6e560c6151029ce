"""Whether a control reproduces nearly all of a value, which a report then says first."""

NEARLY_ALL = 0.9


def reproduces_nearly_all(control: float | None, value: float | None, about: float = 0.0) -> bool:
    """Whether `control` goes nearly as far from `about` as `value` does, or further."""
    if control is None or value is None or value == about:
        return False
    return (control - about) / (value - about) >= NEARLY_ALL
