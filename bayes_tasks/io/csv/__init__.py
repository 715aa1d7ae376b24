"""The CSV reader, which locates the table in a delimited text file and accounts for every line."""
