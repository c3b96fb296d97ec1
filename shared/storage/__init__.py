"""Reading and writing files: the run folder and its formats, users' text files, and CSV output."""
