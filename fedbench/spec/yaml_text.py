"""YAML as people mean it: 5e-4 is a number, a label is text, and a repeated key is an error."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from fedbench.errors import InputError

_TEXT_KEYS = {"name", "label", "note", "path", "source", "test_folder"}
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[Hashable] = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise InputError(
                    f"line {key.start_mark.line + 1}: the key {key.value!r} is repeated; keep one"
                )
            seen.add(key.value)
            is_text = key.value.casefold() in _TEXT_KEYS and isinstance(value, yaml.ScalarNode)
            if is_text and value.tag != _TAG + "null":
                value.tag = _TAG + "str"
        return node


def _construct_int(loader: _Loader, node: Any) -> int | str:
    # YAML 1.1 reads 010 as eight and 1:30 as ninety.
    if node.value.lstrip("+-").isdecimal():
        return int(node.value)
    return str(node.value) if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor(_TAG + "int", _construct_int)
_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(content: bytes | str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error)) from None
    except yaml.YAMLError:
        raise InputError("this is not UTF-8 text; save the spec as UTF-8") from None
    except InputError:
        raise
    except (ValueError, KeyError) as error:  # PyYAML lets these out for 0x_, or !!bool maybe
        raise InputError(f"a value cannot be read ({error}); put it in quotes") from None
    except RecursionError:
        raise InputError("the YAML is nested too deeply to be a spec") from None


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = f"not valid YAML ({', '.join(filter(None, (error.context, error.problem)))})"
    if not (mark := error.problem_mark):
        return problem
    lines = (mark.buffer or "").rstrip("\0").splitlines()
    line = lines[mark.line] if mark.line < len(lines) else ""
    mend = "check brackets, quotes and indents"
    if "\t" in line or "\xa0" in (mark.buffer or ""):
        mend = "replace tabs and no-break spaces with plain spaces"
    return f"line {mark.line + 1}: {problem} in {line[:80]!r}; {mend}"
