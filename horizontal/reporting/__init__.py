"""The findings, figures and report of a horizontal run."""
