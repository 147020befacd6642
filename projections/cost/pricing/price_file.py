"""Opening the price book, which is the one thing here that reads a file."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog.projections.cost.pricing.prices import PriceBook

PriceFile = str | PathLike[str] | None
"""The path of a user's price file, or None for the prices of genai-prices alone."""


def price_book(file: PriceFile) -> "PriceBook":
    """Return the prices of genai-prices, under those in the file if one is named.

    It raises `PriceFileError` if the file cannot be read or is not a valid price file.
    """
    # The import waits until here because genai-prices is slow to import.
    from turnlog.projections.cost.pricing.prices import PriceBook, PriceFileError, parse_price_file

    if not file:
        return PriceBook()
    try:
        content = Path(file).expanduser().read_text("utf-8-sig")
        return PriceBook(parse_price_file(content))
    except UnicodeDecodeError:
        raise PriceFileError(f"the price file {file} is not UTF-8; save it as UTF-8") from None
    except (PriceFileError, OSError) as error:
        raise PriceFileError(f"the price file {file}: {error}") from None
