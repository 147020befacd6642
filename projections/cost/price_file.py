"""Opening the price book, which is the one thing here that reads a file."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog.projections.cost.prices import PriceBook

PriceFile = str | PathLike[str] | None


def price_book(file: PriceFile) -> "PriceBook":
    from turnlog.projections.cost.prices import (
        PriceBook,  # genai-prices is slow to import
        PriceFileError,  # genai-prices is slow to import
        parse_price_file,  # genai-prices is slow to import
    )

    try:
        return PriceBook(parse_price_file(Path(file).expanduser().read_text("utf-8-sig")) if file else ())
    except UnicodeDecodeError:
        raise PriceFileError(f"the price file {file} is not UTF-8; save it as UTF-8") from None
    except (PriceFileError, OSError) as error:
        raise PriceFileError(f"the price file {file}: {error}") from None
