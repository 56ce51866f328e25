"""The check of a setting that is one of a few words. It is here since shape rules read such settings too."""


def one_of(name: str, given: object, *choices: str) -> None:
    """Raise unless a setting is one of these words."""
    if given not in choices:
        *first, last = map(repr, choices)
        raise ValueError(f"{name} is {', '.join(first)} or {last}, not {given!r}")
