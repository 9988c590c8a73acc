"""Self-contained HTML pages: `page` is their frame, `plots` their figures, and `overview` is report.html."""

from .overview import Accuracy, Summary, write_report

__all__ = ["Accuracy", "Summary", "write_report"]
