"""File suffixes that mark a table of measurements."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".nna", *WORKBOOK_SUFFIXES)
