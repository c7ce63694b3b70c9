"""What one CMake command does to variables, given its arguments as plain words."""

import re
from collections.abc import Sequence

UNKNOWN = "\0"  # in a value or a name, it stands for any text

_CHANGE_NOTHING = r"""(?x)
    message | mark_as_advanced | cmake_(minimum_required|policy) | include_guard
  | break | continue | return | (end|else)?if | else | (end)?while | end(foreach|function|macro)
  | (end)?block | gen_selected_ops
"""
# These write a variable only if an argument names it. Any other command may be a macro.
_CHANGE_WHAT_THEY_NAME = r"""(?x)
    project | option | foreach | math | file | cmake_path | separate_arguments | execute_process
  | configure_file | install | export | source_group | aux_source_directory
  | enable_(language|testing) | (include|link)_directories | link_libraries
  | add_(executable|library|dependencies|definitions|test|custom_(command|target))
  | add_(compile_(options|definitions)|link_options) | find_(package|library|file|path|program)
  | target_(sources|(include|link)_directories|link_(libraries|options\w*)|compile_\w+)
  | [gs]et_(property|(target|source_files?|directory)_propert(y|ies)) | get_filename_component
  | fetchcontent_declare | zephyr_(library|sources|include|compile|link)\w*
  | generate_bindings_for_kernels | gen_operators_lib | merge_yaml
  | executorch_target_link_options_shared_lib
"""
# The files of ExecuTorch, and the usual modules of CMake.
_LEAVE_THE_LIST_ALONE = r"""(?x)
    \$\{(EXECUTORCH_ROOT|ET_DIR_PATH)\}(/[\w/-]+(\.cmake)?)?
  | (.*/)?executorch/tools/cmake/\w+\.cmake | (.*/)?executorch
  | FetchContent | ExternalProject | GNUInstallDirs | CTest | CMakeDependentOption
"""
_READ_A_LIST = ("LENGTH", "GET", "FIND", "JOIN", "SUBLIST")
_PLACE_OF_THE_OUTPUT = {"APPEND": 1, "PREPEND": 1, "CONCAT": 1, "JOIN": 2, "REPLACE": 3}


def runs_other_code(command: str, first_argument: str) -> bool:
    """Tell whether a command may run code of the team's that is not in this file."""
    if command in ("include", "add_subdirectory"):
        return not re.fullmatch(_LEAVE_THE_LIST_ALONE, first_argument)
    known = (_CHANGE_NOTHING, _CHANGE_WHAT_THEY_NAME, "set|unset|list|string")
    return not any(re.fullmatch(pattern, command) for pattern in known)


def written(command: str, words: Sequence[str]) -> list[str]:
    """Return the names of all the variables that a command may write."""
    if not words or re.fullmatch(_CHANGE_NOTHING, command):
        return []
    if command in ("set", "unset"):
        return [words[0]]
    if command == "foreach":
        return [*words[:1]] if words[1:3] == ("IN", "LISTS") else _named(words)
    if command == "list" and words[0] in _READ_A_LIST:
        return [words[-1]]
    if command == "list":
        return [*words[1:2], *_named(words)]
    if command == "string":
        place = _PLACE_OF_THE_OUTPUT.get(words[0], len(words) - 1)
        return [*words[place : place + 1], *_named(words)]
    return _named(words)


def _named(words: Sequence[str]) -> list[str]:
    return [word for word in words if word.strip(UNKNOWN)]


def elements(value: str) -> list[str]:
    """Return the items of a list, as an argument without quotes gives them."""
    return [item for item in value.split(";") if item]


def changed_list(value: str, words: Sequence[str]) -> str:
    """Return what `list(...)` makes of a value."""
    action, _, *items = words
    if action == "APPEND":
        return ";".join([value, *items] if value else items)
    own = elements(value)
    # What becomes of empty items depends on the version of CMake.
    if ";".join(own) != value:
        return UNKNOWN
    if action == "PREPEND":
        return ";".join([*items, *own])
    if UNKNOWN in "".join([value, *items]):
        return UNKNOWN
    if action == "REMOVE_ITEM":
        removed = set(items)
        has_a_list = any(";" in item for item in items)
        return UNKNOWN if has_a_list else ";".join(item for item in own if item not in removed)
    if action == "JOIN" and len(items) == 2 and len(items[0]) == 1:
        return items[0].join(own)
    if action == "REMOVE_DUPLICATES":
        return ";".join(dict.fromkeys(own))
    return ";".join(sorted(own)) if action == "SORT" and not items else UNKNOWN


def changed_string(value: str, words: Sequence[str]) -> str:
    """Return what `string(...)` makes of the variable that it writes, which has this value."""
    match words:
        case ["APPEND", _, *texts]:
            return "".join([value, *texts])
        case ["PREPEND", _, *texts]:
            return "".join([*texts, value])
        case ["CONCAT", _, *texts]:
            return "".join(texts)
        case ["JOIN", glue, _, *texts] if len(glue) == 1:
            # An unknown argument may be none at all, which takes its glue with it.
            return UNKNOWN if UNKNOWN in "".join(words) else glue.join(texts)
        case ["REPLACE", old, new, _, *texts] if len(old) == 1 and len(new) <= 2:
            return UNKNOWN if UNKNOWN in "".join(words) else "".join(texts).replace(old, new)
    return UNKNOWN


def output_of_string(words: Sequence[str]) -> str | None:
    """Return the variable that `string(...)` writes, if `changed_string` knows that form."""
    place = _PLACE_OF_THE_OUTPUT.get(words[0], len(words)) if words else 0
    return words[place] if place < len(words) else None
