"""Points from text tables, as scanners, pandas and spreadsheets write them."""
