"""The self-contained HTML pages that commands write."""
