"""Reading table files. `formats` lists the file types."""
