"""The plots and pages that reports and the live page share."""
