"""Classification of CSV lines as records, headers or lines to skip.

`rules` holds the ordered table of rules. The other modules define one line type for each region of
a file, whose methods are the conditions of those rules.
"""
