"""The mathematics of the exact regression models: Newton's method on statistics that add up across sites."""
