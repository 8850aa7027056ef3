"""Under pytest, every call is checked against the types and shapes in its signature."""

from beartype import BeartypeConf, beartype


def checked(function):
    """Constructors are exempt: JAX rebuilds pytrees around placeholders and around arrays with other axes."""
    if function.__name__.endswith("__init__"):
        return function
    return beartype(function, conf=BeartypeConf(is_pep484_tower=True))
