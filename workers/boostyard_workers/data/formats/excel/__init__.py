"""Reading a sheet of an Excel workbook."""
