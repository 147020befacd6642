"""This module describes the `google-genai` package, whose streams are plain generators.

It uses one private name. `_initial_prompt_token_count` is behind the public `initial_prompt_token_count`, and has no
public setter.
"""

from turnlog.replay.responses.sdks.base import Sdk


class Gemini(Sdk):
    """This describes the `google-genai` package."""

    package = "google.genai"
    hidden_fields = ("sdk_http_response",)
    kept_attributes = ("_initial_prompt_token_count",)
