"""Other people's files and protocols: tables, banks, eval logs and learning platforms."""
