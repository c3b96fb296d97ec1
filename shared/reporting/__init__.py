"""What every report is made of: an overview, sections, figures and the page templates."""
