"""Data that comes from several sites, in a simulation or in a real federation."""
