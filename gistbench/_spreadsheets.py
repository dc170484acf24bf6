"""Keep text in a CSV file from running as a formula, by the apostrophe that spreadsheets use themselves."""

FORMULA_LEADS = ("=", "+", "-", "@", "\t", "\r")
# Text that starts with an apostrophe gets another, so that `as_written` can always strip one.
_MARKED_LEADS = (*FORMULA_LEADS, "'")


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_MARKED_LEADS) else cell


def as_written(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and cell.startswith(_MARKED_LEADS, 1) else cell
