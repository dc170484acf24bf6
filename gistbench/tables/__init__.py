"""Users' tables: from a file to cells, and from cells to numbers, dates and text."""
