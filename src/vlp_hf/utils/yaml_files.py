"""YAML files of settings that extend one another, by path or by the name of a shipped one."""

import os
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from vlp_hf.errors import InputError

# A value such as a separator. To YAML, `,` is an error, `|` an empty text and `#` a comment. `~` stays its null.
_LONE_MARKS = set(string.punctuation) - {"~"}


@dataclass(frozen=True)
class ConfigLoader:
    """The files of one `kind`, of which some are shipped in the package's folder `subfolder`."""

    kind: str
    subfolder: str

    @property
    def folder(self) -> Path:
        return Path(str(resources.files("vlp_hf") / self.subfolder))

    def names(self) -> list[str]:
        paths = self.folder.rglob("[!_]*.yaml")
        return sorted(path.relative_to(self.folder).with_suffix("").as_posix() for path in paths)

    def read(self, name_or_path: str | Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
        """A file's settings, changed by overrides such as "training.max_steps=10"."""
        values = self.extend({"extends": str(name_or_path)}, Path())
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                raise InputError(f"An override has the form key=value, not {override}.")
            values = merge(values, nested(key, _parse_override(text, override)))
        return values

    def extend(self, values: dict[str, Any], folder: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
        """`values`, on top of those of the files that they `extends`, which are looked for from `folder`."""
        values, merged = dict(values), {}  # type: ignore[var-annotated]
        parents = values.pop("extends", [])
        for parent in parents if isinstance(parents, list) else [parents]:
            path = self.locate(str(parent), folder)
            inherited = _parse(path.read_bytes(), str(path))
            if not isinstance(inherited, dict) or path in children:
                raise InputError(f"{path} must be a mapping of settings, and must not extend itself.")
            merged = merge(merged, self.extend(inherited, path.parent, (*children, path)))
        return merge(merged, values)

    def locate(self, name_or_path: str | Path, folder: Path) -> Path:
        for path in (folder / name_or_path, self.folder / f"{name_or_path}.yaml"):
            if path.is_file():
                return path.resolve()
        raise InputError(f"{name_or_path} is neither a file nor a shipped {self.kind}: {', '.join(self.names())}.")


def merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merge(base.get(key), value) for key, value in changes.items()}


def nested(dotted_key: str, value: object) -> Any:
    for part in reversed(dotted_key.split(".")):
        value = {part: value}
    return value


class _Loader(yaml.SafeLoader):
    """Reads `1e-4` as a number and `no` as a word, and refuses a key that is given twice, as YAML 1.2 does."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not (tag.endswith(":bool") and first in list("yYnNoO"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in first_lines:
                raise ValueError(f"the key {name} is on line {first_lines[name]} and again on line {line}. Keep one.")
            first_lines[name] = line
        return node


def _construct_text(loader: _Loader, node: yaml.ScalarNode) -> str:
    """No shell expands the `~` of a path in a file, or after `data.source=`."""
    text = loader.construct_scalar(node)
    return str(Path(text).expanduser()) if text.startswith(("~/", f"~{os.sep}")) else text


_Loader.add_constructor("tag:yaml.org,2002:str", _construct_text)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse_override(text: str, source: str) -> Any:
    if text.strip() in _LONE_MARKS:
        return text
    return _parse(text, source)


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error
