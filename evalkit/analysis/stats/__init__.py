"""Pure statistics: arrays in, an Interval out."""
