"""The findings, figures and report of a vertical comparison."""
