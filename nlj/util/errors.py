"""The errors that a user can act on."""

import json
import shlex
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit


class InputError(ValueError):
    """A formula, data set or option that cannot be used; the message names the cause."""


class TooLargeError(InputError):
    """A problem past one of the stated limits; the message gives its size."""


class ConvergenceError(InputError):
    """A sampler or an optimiser that did not reach an answer which can be trusted, on this input."""


def reason_for(error: Exception) -> str:
    """Why a file could not be read or written, without the number and the path that an `OSError` adds."""
    return getattr(error, "strerror", None) or str(error).strip()


def input_error(message: str, cause: Exception) -> InputError:
    """The message and then its cause's reason. A `TooLargeError` stays one."""
    kind = type(cause) if isinstance(cause, InputError) else InputError
    return kind(f"{message}: {reason_for(cause)}")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"the level must be between 0 and 1, as in 0.95, not {level}")
    return level


def install_command(extra: str) -> str:
    """The command that installs an extra from wherever this copy came: a registry's nlj would be someone else's."""
    from importlib import metadata
    from urllib.request import url2pathname

    found = next(iter(metadata.distributions(name="nlj")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    if "url" not in origin:
        return f"pip install {_quoted(f'.[{extra}]')} in nlj's folder"
    url = origin["url"]
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        return "pip install -e " + _quoted(f"{url2pathname(urlsplit(url).path)}[{extra}]")
    url = url.replace("+file:///", "+file://localhost/")  # older pips want a host in a repository's URL
    return "pip install " + _quoted(f"nlj[{extra}] @ {url}")


def _quoted(argument: str) -> str:
    """Windows's cmd knows only double quotes. Inside those, a POSIX shell still acts on a few characters."""
    if sys.platform != "win32" and not set(argument).isdisjoint('$`"\\!'):
        return shlex.quote(argument)
    return f'"{argument}"'


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"this needs the {extra} extra: run {install_command(extra)}")
