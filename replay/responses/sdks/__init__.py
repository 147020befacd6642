"""Each module here holds what is particular to one SDK, and with that every private name of it that is used."""

from typing import NamedTuple

from turnlog.replay.responses.sdks.anthropic import Anthropic
from turnlog.replay.responses.sdks.base import Sdk
from turnlog.replay.responses.sdks.gemini import Gemini
from turnlog.replay.responses.sdks.openai import OpenAI

SDKS = {sdk.package: sdk for sdk in (OpenAI(), Anthropic(), Gemini())}
"""These are the known SDKs, by the name of their package."""


class SdkClass(NamedTuple):
    """This is a class of an SDK, by its bare name."""

    sdk: Sdk
    name: str


def sdk_of_module(module: str) -> Sdk | None:
    """Return the SDK that a module's name is inside, or None."""
    for package, sdk in SDKS.items():
        if module == package or module.startswith(f"{package}."):
            return sdk
    return None


def sdk_class(cls: type) -> SdkClass | None:
    """Return the class, or the nearest of its bases, that an SDK defines. It returns None if there is none."""
    for base in cls.__mro__:
        sdk = sdk_of_module(base.__module__)
        if sdk is not None:
            return SdkClass(sdk, base.__name__)
    return None
