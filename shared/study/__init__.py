"""Studies: many runs from one TOML file, for either package."""
