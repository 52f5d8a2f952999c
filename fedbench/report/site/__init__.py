"""`fedbench publish`: records, tables, plots and a page, in one folder that needs no network."""
