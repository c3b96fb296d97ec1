"""The course analysis: what label skew costs, and whether any strategy beats the default one."""
