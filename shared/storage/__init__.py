"""Files: the run folder and its formats, and the text files and spreadsheets that users bring and take."""
