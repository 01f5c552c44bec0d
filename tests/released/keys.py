"""Checks that a JSON document has the keys that each release gave it, with the same types."""

from tests.released.releases import RELEASES, read_json

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# The keys of these maps are data, which differs between machines and studies.
_FREE_MAPS = ("env", "extra_env", "packages", "reasons", "failures", "prices", "node_memory_gib")


def assert_has_released_keys(name, document):
    """`name` is a command, such as "tune", and `document` is its parsed `--json` output."""
    assert document, f"{name} gave nothing to check"
    recorded = [read_json(release / "keys.json") for release in RELEASES]
    assert any(name in keys for keys in recorded), f"no release has keys for {name}"
    for keys in recorded:
        broken = broken_keys(keys.get(name, {}), key_types(document))
        assert not broken, f"{name}: {'; '.join(broken)}"


def key_types(document):
    """Each key's path, such as `$[].servers[].name`, with the types of its values other than null."""
    found = {}

    def visit(path, value):
        types = found.setdefault(path, set())
        if value is not None:
            types.add(_TYPES[type(value)])
        if isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)
        if isinstance(value, dict) and path.rpartition(".")[2] not in _FREE_MAPS:
            for key, item in value.items():
                visit(f"{path}.{key}", item)

    visit("$", document)
    return {path: sorted(types) for path, types in found.items()}


def broken_keys(released, today):
    """Null may stand for any value and a list may be empty, so only an object that is there can lack a key."""
    broken = []
    for path, types in released.items():
        parent = path.rpartition(".")[0]
        if path in today:
            if types and not set(today[path]) <= set(types):
                broken.append(f"{path} was {' or '.join(types)}, and is {' or '.join(today[path])}")
        elif not path.endswith("[]") and "object" in today.get(parent, []):
            broken.append(f"{path} is gone")
    return broken
