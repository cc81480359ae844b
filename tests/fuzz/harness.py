"""What the fuzz targets share: starting from seeds, and changing the values of JSON."""

import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

_SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(_SCRATCH.name)
NUMBERS = [0, 1, 2, 5, -1, 2**31, 2**62, -(2**62), 2**63 - 1, 2**64, 1e15, 1e300, 0.5]
VALUES = [*NUMBERS, "", "42", "kernel", None, True, [], [3], {}]


def fuzz(target, seeds=(), mutator=None):
    """The seeds' folder goes last, so that a folder on the command line gets the new inputs."""
    (corpus := FOLDER / "seeds").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    options = {"custom_mutator": mutator} if mutator else {}
    atheris.Setup([*sys.argv, str(corpus)], target, **options)
    atheris.Fuzz()


def mutate_json(data, max_size, seed):
    """Most changes to bytes only break the JSON, so change its values too."""
    chance = random.Random(seed)
    with suppress(ValueError, RecursionError):
        if chance.random() < 0.8:
            holder = [json.loads(data)]
            slots = list(_slots(holder))
            for _ in range(chance.randint(1, 3)):
                (parent, key), (other, other_key) = chance.choices(slots, k=2)
                parent[key] = chance.choice([other[other_key], *chance.sample(VALUES, 3)])
            return json.dumps(holder[0]).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def _slots(parent):
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(value, dict | list):
            yield from _slots(value)
